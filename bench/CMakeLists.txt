# Each source is a program, bench_NAME. The target `bench` builds them all; none is a test.

add_custom_target(bench)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
if(NOT MPI_CXX_FOUND)
  list(FILTER sources EXCLUDE REGEX "/collectives\\.cpp$")
endif()
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(bench_${name} EXCLUDE_FROM_ALL "${source}")
  if(CUBE_TEST_UNTIMED_BENCHMARKS)
    cube_use_precompiled(bench_${name})
  elseif(name MATCHES "^(amx|attention|convolution|cpu|cpu_matmul|cpu_simulation|cpu_tiles|fft|llm|matmul|ops|sort|vulkan)$")
    # What these time is compiled at run time, so they can take a quicker build.
    target_link_libraries(bench_${name} PRIVATE cube::compiled)
    target_compile_options(bench_${name} PRIVATE -O1)
  else()
    target_link_libraries(bench_${name} PRIVATE cube::cube)
    target_compile_options(bench_${name} PRIVATE -O2)
  endif()
  add_dependencies(bench bench_${name})
endforeach()

# The scripts in tiles/ run this one.
add_executable(bench_tiles EXCLUDE_FROM_ALL tiles/cube_side.cpp ../samples/resnet/network.cpp)
if(CUBE_TEST_UNTIMED_BENCHMARKS)
  cube_use_precompiled(bench_tiles)
else()
  target_link_libraries(bench_tiles PRIVATE cube::compiled)
  target_compile_options(bench_tiles PRIVATE -O1)
endif()
add_dependencies(bench bench_tiles)

target_link_libraries(bench_llm PRIVATE llm_model)

if(MPI_CXX_FOUND)
  target_link_libraries(bench_collectives PRIVATE MPI::MPI_CXX)
endif()

if(has_vulkan)
  target_include_directories(bench_vulkan SYSTEM PRIVATE "${vulkan_headers}")
  target_compile_definitions(bench_vulkan PRIVATE BENCH_HAS_VULKAN)
endif()

find_library(cublas_lt cublasLt HINTS "${cuda_headers}/../lib" "${cuda_headers}/../lib64" NO_CACHE)
if(cublas_lt AND EXISTS "${cuda_headers}/cublasLt.h")
  target_link_libraries(bench_matmul PRIVATE "${cublas_lt}")
  target_compile_definitions(bench_matmul PRIVATE BENCH_HAS_CUBLAS_LT)
else()
  cube_leave_out("bench_matmul, because cuBLASLt was not found" OPTIONAL)
endif()

# One call of nvcc makes CUB's side. Enabling the CUDA language would slow every configuration down for it.
find_program(nvcc nvcc HINTS "${cuda_headers}/../bin" NO_CACHE)
find_library(cudart cudart_static HINTS "${cuda_headers}/../lib" "${cuda_headers}/../lib64" NO_CACHE)
if(cuda_headers AND nvcc AND cudart)
  if(has_gpu)
    set(architecture native)
  else()
    set(architecture sm_90)
  endif()
  add_custom_command(
    OUTPUT cub_peer.o
    COMMAND "${nvcc}" -std=c++17 -O3 -arch=${architecture} -Xcompiler=-fPIC -c
            "${CMAKE_CURRENT_SOURCE_DIR}/ops/cub_peer.cu" -o cub_peer.o
    DEPENDS ops/cub_peer.cu ops/cub_peer.hpp
    VERBATIM)
  target_sources(bench_ops PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/cub_peer.o")
  target_link_libraries(bench_ops PRIVATE "${cudart}" rt)
else()
  cube_leave_out("CUB in bench_ops, because nvcc or its runtime library was not found" OPTIONAL)
endif()

find_library(cufft cufft HINTS "${cuda_headers}/../lib" "${cuda_headers}/../lib64" NO_CACHE)
if(cufft AND EXISTS "${cuda_headers}/cufft.h")
  target_link_libraries(bench_ops PRIVATE "${cufft}")
  target_compile_definitions(bench_ops PRIVATE BENCH_HAS_CUFFT)
else()
  cube_leave_out("cuFFT in bench_ops, because it was not found" OPTIONAL)
endif()

# The options stay with the one file: linking with -ffast-math would change how the whole process computes.
target_sources(bench_cpu PRIVATE cpu/loops.cpp)
target_sources(bench_cpu_simulation PRIVATE cpu/loops.cpp)
set_source_files_properties(cpu/loops.cpp PROPERTIES COMPILE_OPTIONS "-O3;-march=native;-ffast-math"
                                                     SKIP_PRECOMPILE_HEADERS ON)
find_package(OpenCL QUIET)
if(OpenCL_FOUND)
  target_link_libraries(bench_cpu PRIVATE OpenCL::OpenCL)
  target_compile_definitions(bench_cpu PRIVATE "BENCH_OPENCL_SOURCE=\"${CMAKE_CURRENT_SOURCE_DIR}/cpu/kernels.cl\"")
endif()
find_library(openblas openblas NO_CACHE)
find_path(openblas_headers openblas_config.h PATH_SUFFIXES openblas NO_CACHE)
if(openblas AND openblas_headers)
  foreach(target bench_cpu_matmul bench_cpu_tiles)
    target_link_libraries(${target} PRIVATE "${openblas}")
    target_include_directories(${target} SYSTEM PRIVATE "${openblas_headers}")
    target_compile_definitions(${target} PRIVATE BENCH_HAS_OPENBLAS)
  endforeach()
endif()

find_path(fftw_headers fftw3.h NO_CACHE)
if(fftw_headers)
  target_link_libraries(bench_fft PRIVATE fftw3f fftw3 fftw3l)
  target_compile_definitions(bench_fft PRIVATE BENCH_HAS_FFTW)
endif()

find_path(dnnl_headers dnnl.hpp NO_CACHE)
find_library(dnnl dnnl NO_CACHE)
if(dnnl_headers AND dnnl)
  target_link_libraries(bench_amx PRIVATE "${dnnl}")
  target_include_directories(bench_amx SYSTEM PRIVATE "${dnnl_headers}")
  target_compile_definitions(bench_amx PRIVATE BENCH_HAS_ONEDNN)
endif()

# llama.cpp's library, for which CMAKE_INCLUDE_PATH and CMAKE_LIBRARY_PATH may name a build tree.
find_path(ggml_headers ggml-cpu.h NO_CACHE)
find_library(ggml_base ggml-base NO_CACHE)
find_library(ggml_cpu ggml-cpu NO_CACHE)
if(ggml_headers AND ggml_base AND ggml_cpu)
  target_link_libraries(bench_attention PRIVATE "${ggml_cpu}" "${ggml_base}")
  target_include_directories(bench_attention SYSTEM PRIVATE "${ggml_headers}")
  target_compile_definitions(bench_attention PRIVATE BENCH_HAS_GGML)
endif()

add_subdirectory(llama_cpp)
