# Finds the devices that tests can run on, and defines the functions that register a test on them.
#
#   test_devices   check, cpu, with the toolkit cuda, and with lavapipe vulkan
#   has_gpu        whether cuda is a real GPU. If not, it runs on tests/simulator
#   simulator      the command that runs a program on the simulator, or nothing without the toolkit
#   on_lavapipe    the command that runs a program on that driver, or nothing if it is not installed
#   sample_modules the folder in which the samples' tests on vulkan leave their SPIR-V

set(test_devices check cpu)
set(has_gpu FALSE)
set(simulator "")
if(NOT CUBE_WITH_CUDA)
  cube_leave_out("the cuda device, because CUBE_WITH_CUDA is off")
elseif(NOT cuda_headers)
  cube_leave_out("the cuda device, because the CUDA toolkit (12 or 13) was not found")
elseif(BUILD_TESTING)
  list(APPEND test_devices cuda)
  execute_process(COMMAND nvidia-smi -L OUTPUT_VARIABLE gpus ERROR_QUIET)
  if(gpus MATCHES "GPU 0")
    set(has_gpu TRUE)
  else()
    cube_leave_out("a real GPU: the cuda device runs on the simulator" OPTIONAL)
  endif()

  set(simulator env)
  if(CUDAToolkit_ROOT OR DEFINED ENV{CUDAToolkit_ROOT})
    list(APPEND simulator "CUDA_HOME=${cuda_headers}/..")
  endif()
  find_program(ptxas ptxas HINTS "${cuda_headers}/../bin" "${cuda_headers}/../../../bin" NO_CACHE)
  if(ptxas)
    list(APPEND simulator "SIMGPU_PTXAS=${ptxas}")
  else()
    cube_leave_out("the simulator's check of each kernel with ptxas, because that was not found")
  endif()
  list(APPEND simulator "${PROJECT_SOURCE_DIR}/tests/simulator/run")
  # The script builds the simulator on its first use, which otherwise would count against some test's time limit.
  add_custom_target(prepare_simulator COMMAND ${simulator} true VERBATIM)
endif()

set(on_lavapipe "")
file(GLOB lavapipe "${vulkan_headers}/../share/vulkan/icd.d/lvp_icd*.json")
if(has_vulkan AND lavapipe AND EXISTS "${vulkan_headers}/../share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json")
  list(APPEND test_devices vulkan)
  set(on_lavapipe "${PROJECT_SOURCE_DIR}/tests/support/on-lavapipe" "${vulkan_headers}/..")
elseif(CUBE_WITH_VULKAN)
  cube_leave_out("the tests of the vulkan device, because VULKAN_SDK names no prefix with lavapipe: see CONTRIBUTING.md")
endif()

set(sample_modules "${PROJECT_BINARY_DIR}/sample-modules")

# The programs of the tests that are labelled `cuda`.
add_custom_target(cuda_tests)

# cube_test_needs(TEST TARGET...): scripts/test builds these targets before it runs that test.
file(WRITE "${PROJECT_BINARY_DIR}/test-targets.txt" "")
function(cube_test_needs test)
  foreach(target IN LISTS ARGN)
    file(APPEND "${PROJECT_BINARY_DIR}/test-targets.txt" "${test} ${target}\n")
  endforeach()
endfunction()

# Gives each test of the current folder its log of cases, and keeps it out of the user's own kernel cache.
function(cube_set_test_environments)
  get_property(tests DIRECTORY PROPERTY TESTS)
  foreach(test IN LISTS tests)
    # A test's own setting comes later, and so wins.
    get_property(own TEST ${test} PROPERTY ENVIRONMENT)
    set_property(TEST ${test} PROPERTY ENVIRONMENT "CUBE_CACHE=${PROJECT_BINARY_DIR}/kernel-cache"
                                       "CUBE_TEST_LOG=${PROJECT_BINARY_DIR}/cases/${test}.tsv" ${own})
  endforeach()
endfunction()

# Adds a test that runs the program `target` with the remaining arguments on a device:
#
#   device             test                 label
#   such as cpu        NAME.DEVICE          the device
#   check:VARIANT      NAME.VARIANT.check   check
#   simulator          NAME.simulator       simulator: this is cuda on the simulator, even where there is a GPU
#
# If the caller has set `test_launcher`, that command starts the program.
function(cube_add_test_on device name target)
  set(label ${device})
  if(device MATCHES "^(.+):(.+)$")
    set(label ${CMAKE_MATCH_1})
    string(APPEND name .${CMAKE_MATCH_2})
  endif()
  set(test ${name}.${label})
  set(runner "")
  if(device STREQUAL "simulator" OR (device STREQUAL "cuda" AND NOT has_gpu))
    set(device cuda)
    set(runner ${simulator})
    cube_test_needs(${test} prepare_simulator)
  elseif(device STREQUAL "vulkan")
    set(runner ${on_lavapipe})
  endif()
  add_test(NAME ${test} COMMAND ${runner} ${test_launcher} $<TARGET_FILE:${target}> ${ARGN})
  set_tests_properties(${test} PROPERTIES ENVIRONMENT CUBE_DEVICE=${device} LABELS ${label} TIMEOUT 900)
  cube_test_needs(${test} ${target})
  if(label STREQUAL "cuda")
    add_dependencies(cuda_tests ${target})
  endif()
  # Once, at the end of the folder, so that it also reaches the tests that are added in other ways.
  cmake_language(DEFER CANCEL_CALL test_environments)
  cmake_language(DEFER ID test_environments CALL cube_set_test_environments)
endfunction()

# The same on each of test_devices.
function(cube_add_device_tests name target)
  foreach(device IN LISTS test_devices)
    cube_add_test_on(${device} ${name} ${target} ${ARGN})
  endforeach()
endfunction()

# cube_append_to_tests(REGEX PROPERTY VALUE...): for the current folder's tests whose whole name matches.
function(cube_append_to_tests regex property)
  get_property(tests DIRECTORY PROPERTY TESTS)
  list(FILTER tests INCLUDE REGEX "^(${regex})$")
  set_property(TEST ${tests} APPEND PROPERTY ${property} ${ARGN})
endfunction()
