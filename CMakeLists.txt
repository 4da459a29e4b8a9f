cmake_minimum_required(VERSION 3.21)

file(READ include/cube/version.hpp version_header)
string(REGEX REPLACE ".*_MAJOR ([0-9]+)\n.*_MINOR ([0-9]+)\n.*_PATCH ([0-9]+)\n.*" "\\1.\\2.\\3" version_number
                     "${version_header}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/cube/version.hpp)
project(cube VERSION ${version_number} DESCRIPTION "GPU kernels as C++ lambdas" LANGUAGES CXX)

# The packages hold only text, so making one needs neither Boost nor anything to be built.
option(CUBE_INSTALL_ONLY "Define only the rules that install and pack cube" OFF)
if(CUBE_INSTALL_ONLY AND PROJECT_IS_TOP_LEVEL)
  include(cmake/install.cmake)
  return()
endif()

include(cmake/cube-targets.cmake)
_cube_add_targets("${PROJECT_SOURCE_DIR}/include" "${PROJECT_SOURCE_DIR}/src/cube.cpp" missing)
if(missing)
  message(FATAL_ERROR "${missing}")
endif()

# A project that embeds cube gets the two targets and nothing else.
if(PROJECT_IS_TOP_LEVEL)
  if(NOT (CUBE_WITH_CUDA AND CUBE_WITH_CPU AND CUBE_WITH_CHECK))
    message(STATUS "cube: no tests, because they need all back ends and a CUBE_WITH_ option is off.")
    set(BUILD_TESTING OFF)
  endif()
  include(cmake/install.cmake)
  include(cmake/development.cmake)
  add_subdirectory(samples)
  add_subdirectory(bench)
  if(BUILD_TESTING)
    add_subdirectory(tests)
  endif()
endif()
