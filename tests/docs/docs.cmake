# Compiles and runs the C++ in README.md and docs/. extract.cmake says how a block is read.

file(GLOB_RECURSE pages CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/docs/*.md")
list(PREPEND pages "${PROJECT_SOURCE_DIR}/README.md")
list(FILTER pages EXCLUDE REGEX "/python\\.md$") # tests/python builds and runs its examples
if(NOT dlpack_headers)
  list(FILTER pages EXCLUDE REGEX "/dlpack\\.md$")
endif()
set(examples "${CMAKE_CURRENT_BINARY_DIR}/docs_examples.cpp")
add_custom_command(
  OUTPUT "${examples}"
  COMMAND "${CMAKE_COMMAND}" "-DPAGES=${pages}" "-DOUTPUT=${examples}" -P "${CMAKE_CURRENT_LIST_DIR}/extract.cmake"
  DEPENDS ${pages} "${CMAKE_CURRENT_LIST_DIR}/extract.cmake"
  COMMENT "Extracting the examples from the docs"
  VERBATIM)

add_executable(test_docs "${examples}")
target_include_directories(test_docs PRIVATE "${CMAKE_CURRENT_LIST_DIR}" .)
cube_use_precompiled(test_docs)
# An example may name a value only to show how it is written.
target_compile_options(test_docs PRIVATE -Wno-unused-variable -Wno-unused-but-set-variable)
cube_add_device_tests(docs test_docs)
