# Mesa's AMD driver compiles the samples' modules, and some kernels of `ops` for its own capabilities. No card is needed.

# Only on request, since the system's driver may be too old.
find_library(radv vulkan_radeon PATHS ENV CUBE_TEST_RADV PATH_SUFFIXES lib/${CMAKE_LIBRARY_ARCHITECTURE} lib64 lib
             NO_DEFAULT_PATH NO_CACHE)
if(NOT radv)
  cube_leave_out("the tests of AMD's compiler, because CUBE_TEST_RADV names no prefix with RADV: see CONTRIBUTING.md")
  return()
endif()

add_executable(radv_compile radv/compile.cpp)
cube_use_precompiled(radv_compile)
target_include_directories(radv_compile SYSTEM PRIVATE "${vulkan_headers}")

# RDNA 3, which has cooperative matrices; RDNA 2; and GCN 5, whose subgroups have 64 units.
foreach(family navi31 navi21 vega10)
  set(command "${CMAKE_CURRENT_LIST_DIR}/run" "${vulkan_headers}/.." "${radv}" ${family} $<TARGET_FILE:radv_compile>)
  add_test(NAME radv.samples.${family} COMMAND ${command} "${sample_modules}")
  add_test(NAME radv.ops.${family} COMMAND ${command})
  cube_test_needs(radv.samples.${family} radv_compile)
  cube_test_needs(radv.ops.${family} radv_compile)
endforeach()
cube_append_to_tests("radv\\..*" LABELS radv)
cube_append_to_tests("radv\\..*" TIMEOUT 300)
cube_append_to_tests("radv\\.samples\\..*" FIXTURES_REQUIRED sample_modules)
# The compiler only prints what its own validation finds.
cube_append_to_tests("radv\\..*" FAIL_REGULAR_EXPRESSION "ACO ERROR")
