# It takes only the reader of safetensors from samples/llm, and so needs neither that model nor its other libraries.

find_path(json_headers nlohmann/json.hpp NO_CACHE)
if(NOT (json_headers AND STB_INCLUDE_DIR))
  cube_leave_out("the sample resnet, because nlohmann-json3-dev or libstb-dev was not found")
  return()
endif()

add_executable(resnet main.cpp network.cpp preprocess.cpp ../llm/checkpoint.cpp)
target_include_directories(resnet SYSTEM PRIVATE "${json_headers}" "${STB_INCLUDE_DIR}")
target_link_libraries(resnet PRIVATE cube::compiled)
set_target_properties(resnet PROPERTIES UNITY_BUILD ON)
