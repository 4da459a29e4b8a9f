# Links the programs that have barriers once more, with the devices of mutants.cpp in place of the library's.

add_library(mutation_api OBJECT "${CMAKE_CURRENT_LIST_DIR}/api.cpp")
add_library(mutation_devices OBJECT "${CMAKE_CURRENT_LIST_DIR}/mutants.cpp")
target_link_libraries(mutation_api PRIVATE cube::compiled)
target_link_libraries(mutation_devices PRIVATE cube::compiled)

# Adds the test `mutation.name.check`, which runs the objects of `program` with the remaining arguments.
function(add_mutation_test name program)
  if(NOT TARGET ${program})
    return()
  endif()
  # The linker keeps the first definition of a symbol. So api.cpp replaces the library's functions that open devices,
  # and the library's optimized copies of inline functions replace the others.
  set(parts mutation_api cube_compiled mutation_devices ${program})
  if(program MATCHES "^test_" AND NOT program STREQUAL test_docs)
    list(APPEND parts test_support)
  endif()
  list(TRANSFORM parts REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
  add_executable(mutation_${name} ${objects})
  add_dependencies(mutation_${name} ${parts})
  set_target_properties(mutation_${name} PROPERTIES LINKER_LANGUAGE CXX)
  target_link_libraries(mutation_${name} PRIVATE cube::cube)
  target_link_options(mutation_${name} PRIVATE LINKER:--allow-multiple-definition)
  cube_add_test_on(check mutation.${name} mutation_${name} ${ARGN})
endfunction()

foreach(name language checker docs benchmark)
  add_mutation_test(${name} test_${name})
endforeach()
add_mutation_test(passes test_passes --source-file=*random_kernels.cpp,*shared_reuse.cpp)
set_property(TEST mutation.passes.check APPEND PROPERTY ENVIRONMENT "CUBE_TEST_SEEDS=0 40")

foreach(program acceptance_core acceptance_cooperative acceptance_checker)
  add_mutation_test(${program} ${program})
endforeach()

file(GLOB samples "${PROJECT_SOURCE_DIR}/samples/[0-9][0-9]_*.cpp")
foreach(source IN LISTS samples)
  cmake_path(GET source STEM name)
  file(STRINGS "${source}" barriers REGEX "^[^/]*(sync_cube|sync_plane|fence|cube_(reduce|min|max|[a-z_]*sum))\\(")
  if(barriers)
    add_mutation_test(${name} ${name})
  endif()
endforeach()

# With choices that another test has saved, a tuner would launch only its winners.
if(TARGET 09_autotune)
  set_property(TEST mutation.09_autotune.check APPEND PROPERTY ENVIRONMENT CUBE_CACHE=off)
endif()
