# The programs that compare.py runs beside the sample.

add_executable(bench_read EXCLUDE_FROM_ALL read.cpp)
target_compile_features(bench_read PRIVATE cxx_std_20)
target_compile_options(bench_read PRIVATE -O3 -march=native -funroll-loops)
target_link_options(bench_read PRIVATE -pthread)
add_dependencies(bench bench_read)

if(TARGET llm_files)
  add_executable(bench_perplexity EXCLUDE_FROM_ALL perplexity.cpp)
  target_link_libraries(bench_perplexity PRIVATE llm_files)
  target_compile_options(bench_perplexity PRIVATE $<$<CONFIG:>:-O1>)
  add_dependencies(bench bench_perplexity)
endif()
