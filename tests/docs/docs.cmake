# Compiles and runs the C++ in README.md and docs/. extract.cmake says how a block is read.

# add_docs_program(TARGET PAGE...): a program that runs the examples of these pages.
function(add_docs_program target)
  set(examples "${CMAKE_CURRENT_BINARY_DIR}/${target}_examples.cpp")
  set(extract "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/extract.cmake")
  add_custom_command(
    OUTPUT "${examples}"
    COMMAND "${CMAKE_COMMAND}" "-DPAGES=${ARGN}" "-DOUTPUT=${examples}" -P "${extract}"
    DEPENDS ${ARGN} "${extract}"
    COMMENT "Extracting the examples from the docs"
    VERBATIM)

  add_executable(${target} "${examples}")
  target_include_directories(${target} PRIVATE "${CMAKE_CURRENT_FUNCTION_LIST_DIR}" .)
  cube_use_precompiled(${target})
  # An example may name a value only to show how it is written.
  target_compile_options(${target} PRIVATE -Wno-unused-variable -Wno-unused-but-set-variable)
endfunction()

file(GLOB_RECURSE pages CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/docs/*.md")
list(PREPEND pages "${PROJECT_SOURCE_DIR}/README.md")
list(FILTER pages EXCLUDE REGEX "/python\\.md$") # tests/python builds and runs its examples
list(FILTER pages EXCLUDE REGEX "/docs/collectives\\.md$") # collectives.cmake runs it under mpiexec
if(NOT dlpack_headers)
  list(FILTER pages EXCLUDE REGEX "/dlpack\\.md$")
endif()
add_docs_program(test_docs ${pages})
cube_add_device_tests(docs test_docs)
