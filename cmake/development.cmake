# What the samples, benchmarks and tests share. None of it reaches a project that uses cube.

option(BUILD_TESTING "Build the tests" ON)
if(BUILD_TESTING)
  enable_testing()
endif()

option(CUBE_TEST_UNTIMED_BENCHMARKS "Build the benchmarks quickly, only to see that they compile and link" OFF)
mark_as_advanced(CUBE_TEST_UNTIMED_BENCHMARKS)

set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_NO_SYSTEM_FROM_IMPORTED ON) # cube's own headers must show their warnings here
set(warnings -Wall -Wextra)
add_compile_options(${warnings})

# ccache takes precompiled headers only with these two relaxations, and clang's only without a timestamp in them.
# In its depend mode a miss costs no extra run of the preprocessor.
find_program(ccache ccache NO_CACHE)
if(ccache AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros CCACHE_DEPEND=1 "${ccache}")
  add_compile_options("$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
endif()

set_target_properties(
  cube_compiled PROPERTIES CXX_EXTENSIONS OFF CXX_SCAN_FOR_MODULES OFF EXPORT_COMPILE_COMMANDS ON
                           NO_SYSTEM_FROM_IMPORTED ON CXX_COMPILER_LAUNCHER "${CMAKE_CXX_COMPILER_LAUNCHER}")
# Without a build type, kernels' own code builds quickly at -O0, over a library that runs them quickly.
target_compile_options(cube_compiled PRIVATE ${warnings} $<$<CONFIG:>:-O1>)

# A program that links with_vulkan has that device, if its headers are recent enough. VULKAN_SDK may name their prefix.
option(CUBE_WITH_VULKAN "Give the samples, benchmarks and tests the vulkan device" ON)
add_library(with_vulkan INTERFACE)
find_path(vulkan_headers spirv/unified1/spirv.hpp HINTS ENV VULKAN_SDK PATH_SUFFIXES include NO_CACHE)
if(CUBE_WITH_VULKAN AND EXISTS "${vulkan_headers}/vulkan/vulkan_core.h")
  file(STRINGS "${vulkan_headers}/vulkan/vulkan_core.h" has_vulkan REGEX "define VK_KHR_shader_maximal_reconvergence ")
endif()
if(has_vulkan)
  add_library(vulkan_device OBJECT EXCLUDE_FROM_ALL src/vulkan.cpp)
  target_include_directories(vulkan_device SYSTEM PUBLIC "${vulkan_headers}")
  target_link_libraries(vulkan_device PRIVATE cube::compiled)
  target_compile_options(vulkan_device PRIVATE $<$<CONFIG:>:-O1>)
  target_link_libraries(with_vulkan INTERFACE $<TARGET_OBJECTS:vulkan_device>)
  add_dependencies(with_vulkan vulkan_device)
endif()

# CMake precompiles a header only for a target that has a source.
set(empty_source "${PROJECT_BINARY_DIR}/empty.cpp")
file(CONFIGURE OUTPUT "${empty_source}" CONTENT "")
add_library(precompiled_cube OBJECT EXCLUDE_FROM_ALL "${empty_source}")
target_link_libraries(precompiled_cube PRIVATE cube::compiled)
target_precompile_headers(precompiled_cube PRIVATE <cube/cube.hpp>)

# Links cube::compiled to a program, and saves it from parsing cube.hpp. It must keep the default optimization level.
function(cube_use_precompiled target)
  target_link_libraries(${target} PRIVATE cube::compiled with_vulkan)
  target_precompile_headers(${target} REUSE_FROM precompiled_cube)
endfunction()

# cube_leave_out(WHAT [OPTIONAL]) notes something that this build lacks. The scripts print left-out.txt.
# CI fails unless missing.txt is empty, so OPTIONAL is for what it cannot count on: a GPU, or a benchmark's peer.
file(WRITE "${PROJECT_BINARY_DIR}/left-out.txt" "")
file(WRITE "${PROJECT_BINARY_DIR}/missing.txt" "")
function(cube_leave_out what)
  message(STATUS "Left out: ${what}")
  file(APPEND "${PROJECT_BINARY_DIR}/left-out.txt" "${what}\n")
  if(NOT "OPTIONAL" IN_LIST ARGN)
    file(APPEND "${PROJECT_BINARY_DIR}/missing.txt" "${what}\n")
  endif()
endfunction()

include("${CMAKE_CURRENT_LIST_DIR}/mpi.cmake")

# For tools that call a compiler themselves: the flags that find Boost, CUDA, Vulkan and MPI. scripts/lint reads the file.
get_target_property(dependency_flags cube::cube INTERFACE_SYSTEM_INCLUDE_DIRECTORIES)
if(has_vulkan)
  list(APPEND dependency_flags "${vulkan_headers}")
endif()
list(APPEND dependency_flags ${MPI_CXX_INCLUDE_DIRS})
list(REMOVE_ITEM dependency_flags ${CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES})
list(TRANSFORM dependency_flags PREPEND -isystem)
list(JOIN dependency_flags "\n" lines)
file(WRITE "${PROJECT_BINARY_DIR}/dependency-flags.txt" "${lines}")

get_property(cuda_headers GLOBAL PROPERTY _CUBE_CUDA_HEADERS)

# Only samples and benchmarks link cuBLAS. The target is missing if it was not found.
find_library(CUBE_CUBLAS cublas HINTS "${cuda_headers}/../lib" "${cuda_headers}/../lib64")
mark_as_advanced(CUBE_CUBLAS)
if(CUBE_CUBLAS AND EXISTS "${cuda_headers}/cublas_v2.h")
  add_library(cublas INTERFACE IMPORTED)
  target_link_libraries(cublas INTERFACE "${CUBE_CUBLAS}")
endif()

include("${PROJECT_SOURCE_DIR}/tests/support/devices.cmake")
