cmake_minimum_required(VERSION 3.21)
project(cube VERSION 0.1.0 DESCRIPTION "GPU kernels as C++ lambdas" LANGUAGES CXX)

include(cmake/cube-targets.cmake)
_cube_add_targets("${PROJECT_SOURCE_DIR}/include" "${PROJECT_SOURCE_DIR}/src/cube.cpp" missing)
if(missing)
  message(FATAL_ERROR "${missing}")
endif()

# A project that embeds cube gets the two targets and nothing else.
if(PROJECT_IS_TOP_LEVEL)
  include(cmake/install.cmake)
  include(cmake/development.cmake)
  add_subdirectory(samples)
  add_subdirectory(bench)
  if(BUILD_TESTING)
    add_subdirectory(tests)
  endif()
endif()
