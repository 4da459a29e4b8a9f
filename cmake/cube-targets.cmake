# Defines cube::cube and cube::compiled. A checkout and an installed package both use this file, so either looks for
# Boost and the CUDA toolkit on the machine where the user's program is built.

option(CUBE_WITH_CUDA "Build the cuda device, if the CUDA toolkit's headers are found" ON)
option(CUBE_WITH_CPU "Build the cpu device" ON)
option(CUBE_WITH_CHECK "Build the check device" ON)

# Only the headers are wanted. FindCUDAToolkit would also insist on nvcc and cudart.
function(_cube_find_cuda_headers result)
  set(roots ${CUDAToolkit_ROOT} $ENV{CUDAToolkit_ROOT} $ENV{CUDA_HOME} $ENV{CUDA_PATH})
  find_program(_cube_nvcc nvcc NO_CACHE)
  if(_cube_nvcc)
    file(REAL_PATH "${_cube_nvcc}" nvcc)
    cmake_path(GET nvcc PARENT_PATH bin)
    list(APPEND roots "${bin}/..")
  endif()
  find_path(_cube_cuda nvrtc.h HINTS ${roots} PATHS /usr/local/cuda /opt/cuda NO_CACHE
            PATH_SUFFIXES include "targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include")
  if(_cube_cuda AND EXISTS "${_cube_cuda}/cuda.h")
    file(REAL_PATH "${_cube_cuda}" headers)
    set(${result} "${headers}" PARENT_SCOPE)
  else()
    set(${result} "" PARENT_SCOPE)
  endif()
endfunction()

# Sets the variable named by `missing` to the reason why cube cannot be built, or to nothing.
function(_cube_add_targets include_dir source missing)
  set(${missing} "" PARENT_SCOPE)
  if(TARGET cube::cube)
    return()
  endif()

  find_path(_cube_boost boost/hana.hpp PATH_SUFFIXES include NO_CACHE
            HINTS ${Boost_INCLUDE_DIR} ${Boost_ROOT} ${BOOST_ROOT} $ENV{Boost_ROOT} $ENV{BOOST_ROOT})
  if(NOT _cube_boost)
    set(${missing} "cube needs the Boost.Hana headers. Install libboost-dev, or set Boost_ROOT." PARENT_SCOPE)
    return()
  endif()
  file(REAL_PATH "${_cube_boost}" boost_headers)

  if(CUBE_WITH_CUDA)
    _cube_find_cuda_headers(cuda_headers)
  else()
    set(cuda_headers "")
  endif()
  if(NOT (cuda_headers OR CUBE_WITH_CPU OR CUBE_WITH_CHECK))
    set(${missing} "cube would have no device. Turn on CUBE_WITH_CPU or CUBE_WITH_CHECK, or CUBE_WITH_CUDA with a toolkit."
        PARENT_SCOPE)
    return()
  endif()
  find_package(Threads REQUIRED)

  # Imported even in a checkout: users then see no warnings from cube, and can export targets that link it.
  add_library(cube::cube INTERFACE IMPORTED GLOBAL)
  target_compile_features(cube::cube INTERFACE cxx_std_20)
  target_include_directories(cube::cube INTERFACE "${include_dir}")
  target_include_directories(cube::cube SYSTEM INTERFACE "${boost_headers}")
  target_link_libraries(cube::cube INTERFACE Threads::Threads ${CMAKE_DL_LIBS})

  if(cuda_headers)
    target_include_directories(cube::cube SYSTEM INTERFACE "${cuda_headers}")
    set_property(GLOBAL PROPERTY _CUBE_CUDA_HEADERS "${cuda_headers}")
  elseif(CUBE_WITH_CUDA AND NOT cube_FIND_QUIETLY)
    message(STATUS "cube: no cuda device, because cuda.h and nvrtc.h were not found. Set CUDAToolkit_ROOT for one.")
  endif()
  foreach(device CUDA CPU CHECK)
    if(NOT CUBE_WITH_${device})
      target_compile_definitions(cube::cube INTERFACE CUBE_NO_${device})
    endif()
  endforeach()

  # Built with the user's compiler and flags, and only if something links it.
  add_library(cube_compiled STATIC EXCLUDE_FROM_ALL "${source}")
  set_target_properties(cube_compiled PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_link_libraries(cube_compiled PUBLIC cube::cube)
  target_compile_definitions(cube_compiled PUBLIC CUBE_SEPARATE_COMPILATION)
  add_library(cube::compiled INTERFACE IMPORTED GLOBAL)
  target_link_libraries(cube::compiled INTERFACE cube_compiled)
endfunction()
