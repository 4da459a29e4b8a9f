# A user's project, which `run` copies out of the checkout. It gets cube from CUBE_URL if that is set, else as a package.
cmake_minimum_required(VERSION 3.21)
project(app LANGUAGES CXX)

if(CUBE_URL)
  include(FetchContent)
  FetchContent_Declare(cube GIT_REPOSITORY "${CUBE_URL}" GIT_TAG main)
  FetchContent_MakeAvailable(cube)
  get_property(folders DIRECTORY "${cube_SOURCE_DIR}" PROPERTY SUBDIRECTORIES)
  if(folders)
    message(FATAL_ERROR "cube added more than its library: ${folders}")
  endif()
else()
  find_package(cube 0.1 REQUIRED)
  find_package(cube REQUIRED) # as a second dependency of this project might
endif()

# Shared, so that cube::compiled has to be position-independent, and with hidden symbols, as a Python module is.
add_library(doubling SHARED doubling.cpp)
set_target_properties(doubling PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_link_libraries(doubling PUBLIC ${CUBE_TARGET})
add_executable(app main.cpp)
target_link_libraries(app PRIVATE doubling)

# CMake refuses this if cube's targets cannot be named by an exported one.
install(TARGETS doubling EXPORT app)
install(EXPORT app DESTINATION share/cmake/app)
