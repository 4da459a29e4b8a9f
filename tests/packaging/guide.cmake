# The tests that follow docs/guides/install.md.

get_target_property(system_headers cube::cube INTERFACE_SYSTEM_INCLUDE_DIRECTORIES)
list(GET system_headers 0 boost_headers)

# add_guide_test(WAY PROGRAM...): if those programs are installed. clang compiles cube in less time than g++.
function(add_guide_test way)
  foreach(program IN ITEMS clang++ ${ARGN})
    find_program(found_${program} ${program} NO_CACHE)
    if(NOT found_${program})
      cube_leave_out("the test packaging.guide.${way}, because ${program} was not found")
      return()
    endif()
  endforeach()
  add_compiler_test(packaging.guide.${way} "${CMAKE_CURRENT_LIST_DIR}/follow-guide" ${way} clang++ "${boost_headers}")
endfunction()

add_guide_test(git git)
add_guide_test(deb dpkg-deb pkg-config)
add_guide_test(conan conan)
if(DEFINED ENV{VCPKG_ROOT})
  add_guide_test(vcpkg vcpkg pkg-config)
else()
  cube_leave_out("the test packaging.guide.vcpkg, because VCPKG_ROOT is not set")
endif()
