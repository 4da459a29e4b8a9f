# The model needs only cube, so benchmarks can run it with random weights. Reading a folder needs three libraries more.

# Loading and prefill run much code on the host, so a build without a type is optimized too.
add_compile_options($<$<CONFIG:>:-O1>)

add_library(llm_model STATIC generation.cpp model.cpp parameters.cpp)
target_include_directories(llm_model PUBLIC .)
target_link_libraries(llm_model PUBLIC cube::compiled)
set_target_properties(llm_model PROPERTIES UNITY_BUILD ON EXCLUDE_FROM_ALL ON)

find_path(json_headers nlohmann/json.hpp NO_CACHE)
find_path(cli11_headers CLI/CLI.hpp NO_CACHE)
find_path(pcre2_headers pcre2.h NO_CACHE)
find_library(pcre2 pcre2-8 NO_CACHE)
if(NOT (json_headers AND cli11_headers AND pcre2_headers AND pcre2))
  cube_leave_out("the sample llm, because one of nlohmann-json3-dev, libcli11-dev and libpcre2-dev was not found")
  return()
endif()

add_library(llm_files STATIC bpe.cpp checkpoint.cpp config.cpp text.cpp tokenizer.cpp)
target_include_directories(llm_files SYSTEM PUBLIC "${json_headers}" "${cli11_headers}" "${pcre2_headers}")
target_link_libraries(llm_files PUBLIC llm_model "${pcre2}")
set_target_properties(llm_files PROPERTIES UNITY_BUILD ON)

add_executable(llm main.cpp)
target_link_libraries(llm PRIVATE llm_files with_vulkan)
