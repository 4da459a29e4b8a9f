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
add_library(test_support OBJECT support/main.cpp "${empty_source}")
target_include_directories(test_support PUBLIC .)
target_include_directories(test_support SYSTEM PUBLIC "${doctest_headers}")
target_link_libraries(test_support PUBLIC cube::compiled with_vulkan)
# Tests of passes compile cube's inline functions again, at -O0. The linker keeps the first copy that it sees, and with
# the optimized library first they run three times as fast.
target_link_options(test_support INTERFACE $<TARGET_OBJECTS:cube_compiled>)
target_precompile_headers(test_support PRIVATE <doctest/doctest.h> <cube/cube.hpp>)
set_source_files_properties(support/main.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)

# Adds the program test_FOLDER, of all sources in and below that folder. They instantiate much the same templates, so
# they are compiled in unity batches.
function(add_test_program folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(NOT dlpack_headers)
    list(FILTER sources EXCLUDE REGEX "/dlpack[^/]*\\.cpp$")
  endif()
  add_executable(test_${folder} ${sources})
  target_link_libraries(test_${folder} PRIVATE test_support)
  target_precompile_headers(test_${folder} REUSE_FROM test_support)
  set_target_properties(test_${folder} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 14)
endfunction()

# `driver` tests the calls to the CUDA driver, and `benchmark` the kernels that bench_kernels times.
foreach(folder language runtime tuning checker ops algorithms driver benchmark)
  add_test_program(${folder})
  cube_add_device_tests(${folder} test_${folder})
endforeach()

foreach(folder ir codegen)
  add_test_program(${folder})
  cube_add_test_on(check ${folder} test_${folder})
endforeach()

# Neither the language nor the kernel library may assume planes of 32 units.
foreach(width 4 8 16 64)
  cube_add_test_on(check:plane_${width} language test_language)
endforeach()
foreach(width 8 64)
  cube_add_test_on(check:plane_${width} ops test_ops)
  cube_add_test_on(check:plane_${width} algorithms test_algorithms)
endforeach()
# Attention has other tiles for each generation of tensor cores.
foreach(architecture 75 80)
  cube_add_test_on(check:sm_${architecture} attention test_ops --test-suite=attention "--test-case=*tensor cores*")
endforeach()

# Some cases need the simulator's log, its fault injection or its second GPU.
if(has_gpu)
  cube_add_test_on(simulator driver test_driver)
  cube_add_test_on(simulator benchmark test_benchmark)
  set(simulated simulator)
else()
  set(simulated cuda)
endif()
cube_append_to_tests("runtime\\.${simulated}" ENVIRONMENT SIMGPU_DEVICES=2)
foreach(name ops benchmark)
  cube_append_to_tests("${name}\\.${simulated}" ENVIRONMENT "SIMGPU_LOG=${CMAKE_CURRENT_BINARY_DIR}/${name}.jsonl")
endforeach()

# The random kernels are a test of their own. They get fewer seeds where each one costs runs of a compiler.
add_test_program(passes)
set(random_kernels */random_kernels.cpp)
cube_add_device_tests(passes test_passes --source-file-exclude=${random_kernels})
cube_add_device_tests(random_kernels test_passes --source-file=${random_kernels})
cube_append_to_tests("random_kernels\\.cpu" ENVIRONMENT "CUBE_TEST_SEEDS=0 8")
cube_append_to_tests("random_kernels\\.cuda" ENVIRONMENT "CUBE_TEST_SEEDS=0 60")
foreach(width 8 64)
  cube_add_test_on(check:plane_${width} random_kernels test_passes --source-file=${random_kernels})
endforeach()

# The tensor cores and matmul. They run as sm_80 too, where the device can pretend.
add_test_program(tensor_cores)
set(machine_code */machine_code*.cpp)
cube_add_device_tests(tensor_cores test_tensor_cores --source-file-exclude=${machine_code})
cube_add_test_on(check tensor_cores.machine_code test_tensor_cores --source-file=${machine_code})
cube_add_test_on(check:sm_80 tensor_cores test_tensor_cores --source-file-exclude=${machine_code})
cube_add_test_on(check:sm_75 matmul test_tensor_cores "--test-case=a GPU without asynchronous copies*")
if(simulator)
  cube_add_test_on(simulator tensor_cores.sm_80 test_tensor_cores --source-file-exclude=${machine_code})
  set_property(TEST tensor_cores.sm_80.simulator APPEND PROPERTY ENVIRONMENT SIMGPU_ARCH=80)
endif()

# Tiles are lowered differently for each generation of tensor cores, and for each width of planes.
add_test_program(tiles)
cube_add_device_tests(tiles test_tiles)
foreach(variant sm_75 sm_80 plane_8 plane_64)
  cube_add_test_on(check:${variant} tiles test_tiles)
endforeach()
if(simulator)
  cube_add_test_on(simulator tiles.sm_80 test_tiles --source-file=*/samples.cpp)
  set_property(TEST tiles.sm_80.simulator APPEND PROPERTY ENVIRONMENT SIMGPU_ARCH=80)
endif()

# The cpu device. It also runs with narrower vectors, and with clang, than it would pick here.
add_test_program(cpu)
cube_add_test_on(cpu native test_cpu)

function(add_cpu_variant variant first_seed)
  cube_add_test_on(cpu ${variant}.native test_cpu --source-file-exclude=*/host.cpp)
  cube_add_test_on(cpu ${variant}.language test_language)
  cube_add_test_on(cpu ${variant}.random_kernels test_passes --source-file=${random_kernels})
  cube_append_to_tests("${variant}\\..*" ENVIRONMENT ${ARGN} "CUBE_TEST_SEEDS=${first_seed} 6")
endfunction()
cube_add_test_on(cpu simd_16.matmul test_tensor_cores "--test-case=each tiling*" --source-file-exclude=${machine_code})
add_cpu_variant(simd_16 100 CUBE_DETAIL_SIMD_BYTES=16)
find_program(other_compiler clang++ NO_CACHE)
if(other_compiler)
  add_cpu_variant(clang_simd_32 200 CUBE_DETAIL_SIMD_BYTES=32 "CUBE_CXX=${other_compiler}")
else()
  cube_leave_out("the cpu device with clang, because it was not found")
endif()

# The vulkan device. lavapipe's subgroups have 8 units, and it can run with 4 and with 16 too. Some runs take the
# code for a GPU whose instructions are inexact.
if(on_lavapipe)
  add_test_program(vulkan)
  target_include_directories(test_vulkan SYSTEM PRIVATE "${vulkan_headers}")
  cube_add_test_on(vulkan native test_vulkan)
  cube_add_test_on(vulkan plane_4.language test_language --source-file=*/cooperation/*,*/atomics.cpp)
  cube_append_to_tests("plane_4\\..*" ENVIRONMENT LP_NATIVE_VECTOR_WIDTH=128)
  # At this width, lavapipe's compiler crashes on some loops of compare-and-swap.
  cube_add_test_on(vulkan plane_16.language test_language --source-file=*/cooperation/*)
  cube_append_to_tests("plane_16\\..*" ENVIRONMENT LP_NATIVE_VECTOR_WIDTH=512)
  # These cases fork, and exit beside busy threads. The validation layers survive neither.
  cube_append_to_tests("driver\\.vulkan" ENVIRONMENT VK_LOADER_LAYERS_DISABLE=~all~)
  cube_add_test_on(vulkan emulated.edge_values test_passes "--test-case=*every pair of edge values,*of any magnitude")
  cube_append_to_tests("(emulated|plane_4)\\..*" ENVIRONMENT CUBE_DETAIL_VULKAN_EMULATES=1)
  include(radv/radv.cmake)
endif()

# The tests that use threads, as a small program for ThreadSanitizer.
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=thread")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS runtime/*threads*.cpp runtime/precompile*.cpp)
  add_executable(test_threads ${sources})
  target_link_libraries(test_threads PRIVATE test_support)
  target_precompile_headers(test_threads REUSE_FROM test_support)
  cube_add_device_tests(threads test_threads)
endif()

# These try every input if CUBE_TEST_EXHAUSTIVE is set. That needs optimized code, and so no precompiled header.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS exhaustive/*.cpp)
add_executable(test_exhaustive ${sources})
target_link_libraries(test_exhaustive PRIVATE test_support)
target_compile_options(test_exhaustive PRIVATE -O2)
cube_add_device_tests(exhaustive test_exhaustive)

# The sample llm, with tiny models. Only the tests of models depend on the device.
if(TARGET llm)
  add_test_program(llm)
  target_link_libraries(test_llm PRIVATE llm_files)
  cube_add_device_tests(llm.models test_llm --source-file=*/models.cpp)
  cube_add_test_on(cpu llm.files test_llm --source-file-exclude=*/models.cpp)
  set_property(TEST llm.files.cpu APPEND PROPERTY ENVIRONMENT LLM_PROGRAM=$<TARGET_FILE:llm>)
  cube_test_needs(llm.files.cpu llm)
endif()

# peers/against_numpy.py runs this one.
add_executable(call_op peers/call_op.cpp)
cube_use_precompiled(call_op)

# The acceptance programs use only the public interface, and no doctest.
foreach(program core cooperative checker misuse)
  add_executable(acceptance_${program} acceptance/${program}.cpp)
  cube_use_precompiled(acceptance_${program})
endforeach()
target_compile_definitions(acceptance_misuse PRIVATE CASE=0)
cube_add_device_tests(acceptance.core acceptance_core)
foreach(device IN LISTS test_devices)
  if(NOT device STREQUAL "vulkan") # It expects planes of 32.
    cube_add_test_on(${device} acceptance.cooperative acceptance_cooperative)
  endif()
endforeach()
cube_add_test_on(check acceptance.checker acceptance_checker)

# The simulator's own tests.
if(cuda_headers)
  add_subdirectory(simulator)
  get_property(simulator_tests DIRECTORY simulator PROPERTY TESTS)
  get_property(simulator_targets DIRECTORY simulator PROPERTY BUILDSYSTEM_TARGETS)
  foreach(test IN LISTS simulator_tests)
    cube_test_needs(${test} prepare_simulator ${simulator_targets})
  endforeach()
endif()

# The tests below call compilers themselves. Each is labelled `compiler`.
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
  add_compiler_test(acceptance.misuse "${misuse}" numbered "${CMAKE_CURRENT_SOURCE_DIR}/acceptance/misuse.cpp" 8 "${gcc}"
                    ${dependency_flags})
  cube_test_needs(acceptance.misuse acceptance_misuse)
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
add_packaging_test(separate gcc)
add_packaging_test(archive clang)
add_packaging_test(fetch_content clang)
include(packaging/guide.cmake)

include(docs/docs.cmake)
include(collectives/collectives.cmake)
include(mutation/mutation.cmake)

# What scripts/test runs without --all.
cube_append_to_tests("(language|runtime|checker|ir|codegen|acceptance\\.(core|cooperative|checker))\\.(check|cpu|cuda)"
                     LABELS quick)
# What CI runs again under AddressSanitizer and UBSan. Only on check, because the other devices' code is not instrumented.
cube_append_to_tests("(language|runtime|tuning|checker|ir|codegen|passes|random_kernels|acceptance\\.[a-z]+)\\.check"
                     LABELS sanitized)
# The longest tests start first, so that no core idles at the end.
cube_append_to_tests("(ops|algorithms)\\..*|random_kernels\\.check|tensor_cores\\.(cpu|cuda)|.*language\\.(cpu|cuda)" COST 100)
