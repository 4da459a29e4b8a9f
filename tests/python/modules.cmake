# Adds the tests' modules to the build of samples/pytorch, so that nanobind is compiled once. tests/python/run has CMake
# include this after that project's `project`, with CUBE_ARCHIVE naming a cube::compiled that is already built.

set(tests "${CMAKE_CURRENT_LIST_DIR}")

# The guide's example is a module too.
file(READ "${tests}/../../docs/python.md" guide)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${tests}/../../docs/python.md")
if(NOT guide MATCHES "\n```cpp\n([^`]*)```")
  message(FATAL_ERROR "docs/python.md has no cpp block")
endif()
file(CONFIGURE OUTPUT example.cpp CONTENT "${CMAKE_MATCH_1}" @ONLY)

function(add_test_modules)
  set_target_properties(cube::compiled PROPERTIES INTERFACE_LINK_LIBRARIES "${CUBE_ARCHIVE};cube::cube"
                                                  INTERFACE_COMPILE_DEFINITIONS CUBE_SEPARATE_COMPILATION)
  nanobind_add_module(fixtures NOMINSIZE "${tests}/fixtures.cpp")
  nanobind_add_module(example NOMINSIZE "${PROJECT_BINARY_DIR}/example.cpp")
  foreach(module fixtures example _kernels)
    target_compile_options(${module} PRIVATE -O0 -Wall -Wextra -Werror)
    target_include_directories(${module} SYSTEM PRIVATE "${DLPACK_INCLUDE_DIR}" "${NB_DIR}/include")
    target_link_libraries(${module} PRIVATE cube::compiled)
  endforeach()
  target_compile_options(nanobind-static PRIVATE -O0)
  install(TARGETS fixtures example LIBRARY DESTINATION .)
endfunction()
cmake_language(DEFER CALL add_test_modules)
