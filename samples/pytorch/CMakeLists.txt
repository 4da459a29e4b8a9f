# The extension module of the package cube_torch. `pip install` runs this, through scikit-build-core.
cmake_minimum_required(VERSION 3.21)
project(cube_torch LANGUAGES CXX)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h)
if(NOT DLPACK_INCLUDE_DIR)
  message(FATAL_ERROR "cube_torch needs dlpack/dlpack.h. Install libdlpack-dev, or set DLPACK_INCLUDE_DIR.")
endif()

# Inside cube's checkout this takes the sources. A copy of the folder takes the installed package.
if(EXISTS "${PROJECT_SOURCE_DIR}/../../include/cube/python.hpp")
  add_subdirectory(../.. cube EXCLUDE_FROM_ALL)
else()
  find_package(cube REQUIRED)
endif()

nanobind_add_module(_kernels NOMINSIZE module.cpp)
target_include_directories(_kernels SYSTEM PRIVATE "${DLPACK_INCLUDE_DIR}")
target_link_libraries(_kernels PRIVATE cube::compiled)
install(TARGETS _kernels LIBRARY DESTINATION cube_torch)
