# What the samples, benchmarks and tests share. None of it reaches a project that uses cube.

option(BUILD_TESTING "Build the tests" ON)
if(BUILD_TESTING)
  enable_testing()
endif()

set(CUBE_TEST_CUDA_RUNNER "" CACHE STRING
    "Where there is no GPU: a command (as a CMake list) that runs a program under a stand-in CUDA driver")
set(CUBE_TEST_ACCEPTANCE_DIR "" CACHE PATH "A folder with acceptance programs from outside the repository")
set(CUBE_TEST_LIBRARY_FLAGS "" CACHE STRING "Further options (as a CMake list) for the tests' cube::compiled")
option(CUBE_TEST_UNTIMED_BENCHMARKS "Build the benchmarks quickly, only to see that they compile and link" OFF)
mark_as_advanced(CUBE_TEST_CUDA_RUNNER CUBE_TEST_ACCEPTANCE_DIR CUBE_TEST_LIBRARY_FLAGS CUBE_TEST_UNTIMED_BENCHMARKS)

set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_NO_SYSTEM_FROM_IMPORTED ON) # cube's own headers must show their warnings here
set(warnings -Wall -Wextra)
add_compile_options(${warnings})

set_target_properties(cube_compiled PROPERTIES CXX_EXTENSIONS OFF CXX_SCAN_FOR_MODULES OFF EXPORT_COMPILE_COMMANDS ON
                                               NO_SYSTEM_FROM_IMPORTED ON)
# Without a build type, kernels' own code builds quickly at -O0, over a library that runs them quickly.
target_compile_options(cube_compiled PRIVATE ${warnings} $<$<CONFIG:>:-O1> ${CUBE_TEST_LIBRARY_FLAGS})

# Notes something that this build lacks. scripts/run and scripts/test print the file.
file(WRITE "${PROJECT_BINARY_DIR}/left-out.txt" "")
function(cube_leave_out what)
  message(STATUS "Left out: ${what}")
  file(APPEND "${PROJECT_BINARY_DIR}/left-out.txt" "${what}\n")
endfunction()

# For tools that call a compiler themselves: the flags that find Boost and the CUDA toolkit. scripts/lint reads the file.
get_target_property(dependency_flags cube::cube INTERFACE_SYSTEM_INCLUDE_DIRECTORIES)
list(REMOVE_ITEM dependency_flags ${CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES})
list(TRANSFORM dependency_flags PREPEND -isystem)
list(JOIN dependency_flags "\n" lines)
file(WRITE "${PROJECT_BINARY_DIR}/dependency-flags.txt" "${lines}")

get_property(cuda_headers GLOBAL PROPERTY _CUBE_CUDA_HEADERS)
set(test_devices check cpu)
set(runner_check "")
set(runner_cuda "")
set(has_gpu FALSE)
if(NOT CUBE_WITH_CUDA)
  cube_leave_out("the cuda device, because CUBE_WITH_CUDA is off")
elseif(NOT cuda_headers)
  cube_leave_out("the cuda device, because the CUDA toolkit (12 or 13) was not found")
elseif(BUILD_TESTING)
  execute_process(COMMAND nvidia-smi -L OUTPUT_VARIABLE gpus ERROR_QUIET)
  if(gpus MATCHES "GPU 0")
    set(has_gpu TRUE)
    list(APPEND test_devices cuda)
  elseif(CUBE_TEST_CUDA_RUNNER)
    list(APPEND test_devices cuda)
    set(runner_cuda ${CUBE_TEST_CUDA_RUNNER})
    cube_leave_out("a real GPU: the cuda device runs on a stand-in driver")
  else()
    cube_leave_out("runs on the cuda device, because there is no GPU")
  endif()
endif()

# Only samples and benchmarks link cuBLAS. The target is missing if it was not found.
find_library(CUBE_CUBLAS cublas HINTS "${cuda_headers}/../lib" "${cuda_headers}/../lib64")
mark_as_advanced(CUBE_CUBLAS)
if(CUBE_CUBLAS AND EXISTS "${cuda_headers}/cublas_v2.h")
  add_library(cublas INTERFACE IMPORTED)
  target_link_libraries(cublas INTERFACE "${CUBE_CUBLAS}")
endif()

# Keeps the current folder's tests out of the user's own kernel cache.
function(cube_give_tests_a_cache)
  get_property(tests DIRECTORY PROPERTY TESTS)
  foreach(test IN LISTS tests)
    # A test's own setting comes later, and so wins.
    get_property(own TEST ${test} PROPERTY ENVIRONMENT)
    set_property(TEST ${test} PROPERTY ENVIRONMENT "CUBE_CACHE=${PROJECT_BINARY_DIR}/kernel-cache" ${own})
  endforeach()
endfunction()

# The programs of the tests that are labelled `cuda`.
add_custom_target(cuda_tests)

# Adds the test `name.device`, which runs the program `target` with the remaining arguments on that device.
function(cube_add_test_on device name target)
  add_test(NAME ${name}.${device} COMMAND ${runner_${device}} $<TARGET_FILE:${target}> ${ARGN})
  set_tests_properties(${name}.${device} PROPERTIES ENVIRONMENT CUBE_DEVICE=${device} LABELS ${device} TIMEOUT 600)
  if(device STREQUAL cuda)
    add_dependencies(cuda_tests ${target})
  endif()
  # Once, at the end of the folder, so that it also reaches the tests that are added in other ways.
  cmake_language(DEFER CANCEL_CALL test_cache)
  cmake_language(DEFER ID test_cache CALL cube_give_tests_a_cache)
endfunction()

# The same on each device that can run here.
function(cube_add_device_tests name target)
  foreach(device IN LISTS test_devices)
    cube_add_test_on(${device} ${name} ${target} ${ARGN})
  endforeach()
endfunction()
