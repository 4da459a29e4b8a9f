# One doctest program for each folder of tests, then the tests that are not doctest's.

find_path(doctest_headers doctest/doctest.h NO_CACHE)
if(NOT doctest_headers)
  cube_leave_out("all tests, because doctest (doctest-dev) was not found")
  return()
endif()

find_path(dlpack_headers dlpack/dlpack.h NO_CACHE)
if(dlpack_headers)
  include_directories(SYSTEM "${dlpack_headers}")
else()
  cube_leave_out("the tests of DLPack, because dlpack.h (libdlpack-dev) was not found")
endif()

# What every doctest program links. Its precompiled header saves each source from parsing cube again.
# main.cpp cannot use it, and CMake makes one only for a target with a source that does: hence the empty file.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(test_support OBJECT support/main.cpp "${CMAKE_CURRENT_BINARY_DIR}/empty.cpp")
target_include_directories(test_support PUBLIC .)
target_include_directories(test_support SYSTEM PUBLIC "${doctest_headers}")
target_link_libraries(test_support PUBLIC cube::compiled)
# Tests of passes compile cube's inline functions again, at -O0. The linker keeps the first copy that it sees, and with
# the optimized library first they run three times as fast.
target_link_options(test_support INTERFACE $<TARGET_OBJECTS:cube_compiled>)
target_precompile_headers(test_support PRIVATE <doctest/doctest.h> <cube/cube.hpp>)
set_source_files_properties(support/main.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)

# The programs that CI builds a second time, with sanitizers. Their tests are labelled `core`.
add_custom_target(core_tests)

foreach(folder language runtime tuning checker ir passes codegen ops)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(NOT dlpack_headers)
    list(FILTER sources EXCLUDE REGEX "/dlpack\\.cpp$")
  endif()
  if(NOT sources)
    continue()
  endif()
  add_executable(test_${folder} ${sources})
  target_link_libraries(test_${folder} PRIVATE test_support)
  target_precompile_headers(test_${folder} REUSE_FROM test_support)
  if(folder MATCHES "^(language|runtime|checker|ops)$")
    # Their files instantiate much the same templates.
    set_target_properties(test_${folder} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 11)
  endif()
  if(NOT folder STREQUAL ops)
    add_dependencies(core_tests test_${folder})
  endif()
  if(folder MATCHES "^(ir|codegen)$")
    cube_add_test_on(check ${folder} test_${folder})
  else()
    cube_add_device_tests(${folder} test_${folder})
  endif()
endforeach()

if(CUBE_TEST_ACCEPTANCE_DIR)
  foreach(program core cooperative)
    add_executable(acceptance_${program} "${CUBE_TEST_ACCEPTANCE_DIR}/${program}.cpp")
    target_link_libraries(acceptance_${program} PRIVATE cube::compiled)
    cube_add_device_tests(acceptance.${program} acceptance_${program})
    add_dependencies(core_tests acceptance_${program})
  endforeach()

  add_executable(acceptance_checker "${CUBE_TEST_ACCEPTANCE_DIR}/checker.cpp")
  target_link_libraries(acceptance_checker PRIVATE cube::compiled)
  cube_add_test_on(check acceptance.checker acceptance_checker)
  add_dependencies(core_tests acceptance_checker)

  add_executable(acceptance_misuse "${CUBE_TEST_ACCEPTANCE_DIR}/misuse.cpp")
  target_compile_definitions(acceptance_misuse PRIVATE CASE=0)
  target_link_libraries(acceptance_misuse PRIVATE cube::compiled)
endif()

get_property(core DIRECTORY PROPERTY TESTS)
list(FILTER core EXCLUDE REGEX "^ops\\.")
set_property(TEST ${core} APPEND PROPERTY LABELS core)

if(runner_cuda)
  set_property(TEST runtime.cuda APPEND PROPERTY ENVIRONMENT SIMGPU_DEVICES=2)
  set_property(TEST ops.cuda APPEND PROPERTY ENVIRONMENT "SIMGPU_LOG=${CMAKE_CURRENT_BINARY_DIR}/ops.jsonl")
endif()

# The tensor cores and matmul. They run as sm_80 too, where the device can pretend.
file(GLOB sources CONFIGURE_DEPENDS tensor_cores/*.cpp)
add_executable(test_tensor_cores ${sources})
target_link_libraries(test_tensor_cores PRIVATE test_support)
target_precompile_headers(test_tensor_cores REUSE_FROM test_support)
cube_add_device_tests(tensor_cores test_tensor_cores --source-file-exclude=*/machine_code.cpp)
cube_add_test_on(check tensor_cores.machine_code test_tensor_cores --source-file=*/machine_code.cpp)
cube_add_test_on(check tensor_cores.sm_80 test_tensor_cores --source-file-exclude=*/machine_code.cpp)
set_property(TEST tensor_cores.sm_80.check APPEND PROPERTY ENVIRONMENT CUBE_DEVICE=check:sm_80)
if(runner_cuda)
  cube_add_test_on(cuda tensor_cores.sm_80 test_tensor_cores --source-file-exclude=*/machine_code.cpp)
  set_property(TEST tensor_cores.sm_80.cuda APPEND PROPERTY ENVIRONMENT SIMGPU_ARCH=80)
endif()

# The cpu device. It also runs with narrower vectors, and with clang, than it would pick here.
file(GLOB sources CONFIGURE_DEPENDS cpu/*.cpp)
add_executable(test_cpu ${sources})
target_link_libraries(test_cpu PRIVATE test_support)
target_precompile_headers(test_cpu REUSE_FROM test_support)
set_target_properties(test_cpu PROPERTIES UNITY_BUILD ON)
cube_add_test_on(cpu native test_cpu)

function(add_cpu_variant variant first_seed)
  cube_add_test_on(cpu ${variant}.native test_cpu --source-file-exclude=*/host.cpp)
  # These two take a third of the time, and are made of what the others try.
  cube_add_test_on(cpu ${variant}.language test_language "--test-case-exclude=random programs*,cube-wide operations work*")
  cube_add_test_on(cpu ${variant}.passes test_passes --source-file=*/random_kernels.cpp)
  set_property(TEST ${variant}.native.cpu ${variant}.language.cpu ${variant}.passes.cpu APPEND PROPERTY ENVIRONMENT ${ARGN}
               "CUBE_TEST_SEEDS=${first_seed} 2")
endfunction()
add_cpu_variant(simd_16 100 CUBE_DETAIL_SIMD_BYTES=16)
cube_add_test_on(cpu simd_16.matmul test_tensor_cores --source-file=*/matmul.cpp "--test-case=each tiling*")
set_property(TEST simd_16.matmul.cpu APPEND PROPERTY ENVIRONMENT CUBE_DETAIL_SIMD_BYTES=16)
find_program(other_compiler clang++ NO_CACHE)
if(other_compiler)
  add_cpu_variant(clang_simd_32 200 CUBE_DETAIL_SIMD_BYTES=32 "CUBE_CXX=${other_compiler}")
else()
  cube_leave_out("the cpu device with clang, because it was not found")
endif()

# The calls to the driver. It replaces operator new and dlopen, so it is a program of its own.
add_executable(test_driver driver/costs.cpp driver/faults.cpp driver/forks.cpp driver/other_code.cpp)
target_link_libraries(test_driver PRIVATE test_support)
target_precompile_headers(test_driver REUSE_FROM test_support)
cube_add_device_tests(driver test_driver)

# The tests that use threads. CI builds them with ThreadSanitizer.
add_executable(test_threads EXCLUDE_FROM_ALL runtime/streams/threads.cpp runtime/cache/precompile.cpp)
target_link_libraries(test_threads PRIVATE test_support)
target_precompile_headers(test_threads REUSE_FROM test_support)
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=thread")
  cube_add_device_tests(threads test_threads)
endif()

# These try every input if CUBE_TEST_EXHAUSTIVE is set. That needs optimized code, and so no precompiled header.
add_executable(test_exhaustive exhaustive/reciprocals.cpp exhaustive/small_floats.cpp)
target_link_libraries(test_exhaustive PRIVATE test_support)
target_compile_options(test_exhaustive PRIVATE -O2)
cube_add_device_tests(exhaustive test_exhaustive)

# The benchmark's kernels. A stand-in driver that keeps a log has its counts compared with the profile's.
add_executable(test_benchmark benchmark/kernels.cpp)
target_link_libraries(test_benchmark PRIVATE test_support)
target_precompile_headers(test_benchmark REUSE_FROM test_support)
cube_add_device_tests(benchmark test_benchmark)
if(runner_cuda)
  set_property(TEST benchmark.cuda APPEND PROPERTY ENVIRONMENT "SIMGPU_LOG=${CMAKE_CURRENT_BINARY_DIR}/simgpu.jsonl")
endif()

# The sample llm, with tiny models. Only the tests of models depend on the device.
if(TARGET llm)
  add_executable(test_llm llm/files.cpp llm/models.cpp llm/program.cpp)
  target_link_libraries(test_llm PRIVATE test_support llm_files)
  target_precompile_headers(test_llm REUSE_FROM test_support)
  set_target_properties(test_llm PROPERTIES UNITY_BUILD ON)
  cube_add_device_tests(llm.models test_llm --source-file=*/models.cpp)
  cube_add_test_on(cpu llm.files test_llm --source-file-exclude=*/models.cpp)
  set_property(TEST llm.files.cpu APPEND PROPERTY ENVIRONMENT LLM_PROGRAM=$<TARGET_FILE:llm>)
endif()

# The tests below call compilers themselves. Each is labelled `compiler`, so `ctest -LE compiler` is the quick run.
function(add_compiler_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES LABELS compiler TIMEOUT 900 COST 60)
endfunction()

# The build's own compiler stands for its family, and the other is looked for.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set(gcc "${CMAKE_CXX_COMPILER}")
elseif(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  set(clang "${CMAKE_CXX_COMPILER}")
endif()
find_program(gcc NAMES g++-12 g++ NO_CACHE)
find_program(clang clang++ NO_CACHE)

if(gcc)
  set(misuse "${CMAKE_CURRENT_SOURCE_DIR}/misuse/run")
  add_compiler_test(misuse "${misuse}" cases "${gcc}" ${dependency_flags})
  if(CUBE_TEST_ACCEPTANCE_DIR)
    add_compiler_test(acceptance.misuse "${misuse}" numbered "${CUBE_TEST_ACCEPTANCE_DIR}/misuse.cpp" 8 "${gcc}"
                      ${dependency_flags})
  endif()
else()
  cube_leave_out("the tests of compile errors, because g++ was not found")
endif()

# Each compiles all of cube at least once, so the ways are shared out between the compilers and not multiplied by them.
function(add_packaging_test way family)
  set(compiler "${${family}}")
  if(NOT compiler)
    set(compiler "${CMAKE_CXX_COMPILER}")
    cube_leave_out("${family} in the test packaging.${way}, because it was not found")
  endif()
  add_compiler_test(packaging.${way} "${CMAKE_CURRENT_SOURCE_DIR}/packaging/run" ${way} "${compiler}"
                    "${PROJECT_BINARY_DIR}" ${cuda_headers})
endfunction()
add_packaging_test(command_line gcc)
add_packaging_test(installed gcc)
add_packaging_test(archive clang)
add_packaging_test(fetch_content clang)

include(docs/docs.cmake OPTIONAL)
include(mutation/mutation.cmake)
