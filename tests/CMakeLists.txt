# One doctest program for each folder of tests, then the tests that are not doctest's.

find_package(doctest QUIET)
if(NOT doctest_FOUND)
  cube_leave_out("all tests, because doctest (doctest-dev) was not found")
  return()
endif()

# What every doctest program links. Its precompiled header saves each source from parsing cube again.
add_library(test_support OBJECT support/main.cpp)
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC cube::compiled doctest::doctest)
target_precompile_headers(test_support PRIVATE <doctest/doctest.h> <cube/cube.hpp>)
set_source_files_properties(support/main.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)

add_custom_target(unit_tests)
foreach(folder language runtime ir passes codegen)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(NOT sources)
    continue()
  endif()
  add_executable(test_${folder} ${sources})
  target_link_libraries(test_${folder} PRIVATE test_support)
  target_precompile_headers(test_${folder} REUSE_FROM test_support)
  add_dependencies(unit_tests test_${folder})
  if(folder MATCHES "^(ir|codegen)$")
    cube_add_test_on(check ${folder} test_${folder})
  else()
    cube_add_device_tests(${folder} test_${folder})
  endif()
endforeach()

if(CUBE_TEST_ACCEPTANCE_DIR)
  add_executable(acceptance_core "${CUBE_TEST_ACCEPTANCE_DIR}/core.cpp")
  target_link_libraries(acceptance_core PRIVATE cube::compiled)
  cube_add_device_tests(acceptance.core acceptance_core)
endif()

include(docs/docs.cmake OPTIONAL)
