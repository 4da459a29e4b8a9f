# Each source is a program, bench_NAME. The target `bench` builds them all; none is a test.

add_custom_target(bench)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(bench_${name} EXCLUDE_FROM_ALL "${source}")
  target_link_libraries(bench_${name} PRIVATE cube::cube)
  target_compile_options(bench_${name} PRIVATE -O2)
  add_dependencies(bench bench_${name})
endforeach()
