# Each NN_name.cpp is a program of that name. It checks its own results, so running it is its test.

find_path(STB_INCLUDE_DIR stb/stb_image.h)
mark_as_advanced(STB_INCLUDE_DIR)

file(GLOB sources CONFIGURE_DEPENDS [0-9][0-9]_*.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  file(STRINGS "${source}" uses_stb REGEX "^#include \"picture.hpp\"")
  if(uses_stb AND NOT STB_INCLUDE_DIR)
    cube_leave_out("the sample ${name}, because stb (libstb-dev) was not found")
    continue()
  endif()
  add_executable(${name} "${source}")
  target_link_libraries(${name} PRIVATE cube::compiled)
  if(uses_stb)
    target_include_directories(${name} SYSTEM PRIVATE "${STB_INCLUDE_DIR}")
  endif()
  cube_add_device_tests(sample.${name} ${name})
endforeach()

if(cuda_headers)
  add_test(NAME sample.01_gelu.show COMMAND 01_gelu --show)
  set_tests_properties(sample.01_gelu.show PROPERTIES PASS_REGULAR_EXPRESSION "__global__")
endif()

# The picture that lesson 3 draws is the file that lesson 2 reads.
if(TARGET 02_blur AND TARGET 03_mandelbrot)
  cube_add_test_on(check sample.write_file 03_mandelbrot drawn.png)
  cube_add_test_on(check sample.read_file 02_blur drawn.png blurred.png)
  set_tests_properties(sample.write_file.check PROPERTIES FIXTURES_SETUP picture)
  set_tests_properties(sample.read_file.check PROPERTIES FIXTURES_REQUIRED picture)
endif()
