# Each NN_name.cpp is a program of that name.

find_path(STB_INCLUDE_DIR stb_image.h PATH_SUFFIXES stb)
mark_as_advanced(STB_INCLUDE_DIR)

file(GLOB sources CONFIGURE_DEPENDS [0-9][0-9]_*.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  file(STRINGS "${source}" uses_stb REGEX "^#include <(stb/)?stb_")
  if(uses_stb AND NOT STB_INCLUDE_DIR)
    cube_leave_out("the sample ${name}, because stb (libstb-dev) was not found")
    continue()
  endif()
  add_executable(${name} "${source}")
  target_link_libraries(${name} PRIVATE cube::compiled)
  if(uses_stb)
    target_include_directories(${name} SYSTEM PRIVATE "${STB_INCLUDE_DIR}")
  endif()
endforeach()
