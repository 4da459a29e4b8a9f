# The simulator's own tests. They link what `build-library` makes, so the simulator is compiled only once for them and
# for `run`, and is optimized whatever the build type.

file(STRINGS "${cuda_headers}/cuda.h" cuda_version REGEX "^#define CUDA_VERSION ")
string(REGEX MATCH "[0-9]+" cuda_version "${cuda_version}")
cmake_path(GET cuda_headers PARENT_PATH toolkit)
# The headers may be in TOOLKIT/targets/PLATFORM/include.
find_program(ptxas ptxas HINTS "${toolkit}/bin" "${toolkit}/../../bin" NO_CACHE)
find_library(nvrtc NAMES nvrtc libnvrtc.so.13 HINTS "${toolkit}/lib64" "${toolkit}/lib" NO_CACHE)
find_program(simulator_compiler g++ NO_CACHE)
if(cuda_version LESS 13000 OR NOT ptxas OR NOT nvrtc OR NOT simulator_compiler)
  cube_leave_out("the simulator's own tests, because they need g++ and CUDA 13 with NVRTC and ptxas")
  return()
endif()

set(driver_library "${CMAKE_CURRENT_BINARY_DIR}/libcuda.so.1")
set(ptx_library "${CMAKE_CURRENT_BINARY_DIR}/libptx.a")
file(GLOB_RECURSE simulator_sources CONFIGURE_DEPENDS driver/* ptx/*)
add_custom_command(
  OUTPUT "${driver_library}" "${ptx_library}"
  COMMAND "${CMAKE_COMMAND}" -E env "CUDA_HOME=${toolkit}" "${CMAKE_CURRENT_SOURCE_DIR}/build-library"
          "${CMAKE_CURRENT_BINARY_DIR}"
  DEPENDS build-library machine.hpp ${simulator_sources}
  COMMENT "Building the simulator"
  VERBATIM)
add_custom_target(simulator_libraries DEPENDS "${driver_library}" "${ptx_library}")

find_package(Threads REQUIRED)
cmake_path(GET ptxas PARENT_PATH ptxas_folder)
foreach(part driver ptx)
  set(program test_simulator_${part})
  file(GLOB sources CONFIGURE_DEPENDS tests/${part}/*.cpp)
  add_executable(${program} tests/main.cpp ${sources})
  set_target_properties(${program} PROPERTIES UNITY_BUILD ON)
  target_compile_features(${program} PRIVATE cxx_std_20)
  target_include_directories(${program} SYSTEM PRIVATE "${cuda_headers}")
  target_link_libraries(${program} PRIVATE "${${part}_library}" "${nvrtc}" Threads::Threads ${CMAKE_DL_LIBS})
  add_dependencies(${program} simulator_libraries)
  add_test(NAME simulator.${part} COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/run" $<TARGET_FILE:${program}>)
  set_property(TEST simulator.${part} PROPERTY ENVIRONMENT "CUDA_HOME=${toolkit}" "PATH=${ptxas_folder}:$ENV{PATH}")
endforeach()

add_test(NAME simulator.exports COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/tests/check-exports" "${driver_library}")
set_tests_properties(simulator.driver simulator.ptx simulator.exports PROPERTIES LABELS simulator TIMEOUT 600)
