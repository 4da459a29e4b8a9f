# The tests of <cube/collectives.hpp>, and the examples of its guide. They run under mpiexec.

if(NOT MPI_CXX_FOUND)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS "${CMAKE_CURRENT_LIST_DIR}/*.cpp")
add_executable(test_collectives ${sources})
target_link_libraries(test_collectives PRIVATE test_support MPI::MPI_CXX)
target_precompile_headers(test_collectives REUSE_FROM test_support)
set_target_properties(test_collectives PROPERTIES UNITY_BUILD ON)

# Three ranks are the fewest that have a bystander, who sees only one of two ranks that disagree.
cube_add_tests_on_ranks(3 "${test_devices}" collectives test_collectives)
cube_add_tests_on_ranks(1 check collectives test_collectives)
foreach(ending finalize exit error)
  cube_add_tests_on_ranks(2 check collectives.${ending} test_collectives --no-skip "--test-case=ending: ${ending}")
endforeach()
set_tests_properties(collectives.error.2_ranks.check PROPERTIES PASS_REGULAR_EXPRESSION
                                                                "rank 0 has exited with an error")

if(simulator AND EXISTS "${cuda_headers}/nccl.h")
  add_library(mock_nccl MODULE "${CMAKE_CURRENT_LIST_DIR}/mock_nccl/library.cpp")
  target_include_directories(mock_nccl SYSTEM PRIVATE "${cuda_headers}")
  target_compile_features(mock_nccl PRIVATE cxx_std_20)
  target_link_libraries(mock_nccl PRIVATE MPI::MPI_CXX ${CMAKE_DL_LIBS})
  set_target_properties(mock_nccl PROPERTIES OUTPUT_NAME nccl SUFFIX .so.2 LIBRARY_OUTPUT_DIRECTORY mock_nccl)
  cube_add_tests_on_ranks(3 simulator collectives.mock_nccl test_collectives)
  set_property(TEST collectives.mock_nccl.3_ranks.simulator APPEND PROPERTY ENVIRONMENT SIMGPU_DEVICES=3
               MOCK_NCCL_FAILS=nothing "LD_LIBRARY_PATH=$<TARGET_FILE_DIR:mock_nccl>:$ENV{LD_LIBRARY_PATH}")
  cube_test_needs(collectives.mock_nccl.3_ranks.simulator mock_nccl)
else()
  cube_leave_out("the tests of cube's calls of NCCL, because nccl.h is not among the CUDA toolkit's headers")
endif()

add_docs_program(test_collectives_docs "${PROJECT_SOURCE_DIR}/docs/collectives.md")
target_link_libraries(test_collectives_docs PRIVATE MPI::MPI_CXX)
cube_add_tests_on_ranks(2 "${test_devices}" collectives.docs test_collectives_docs)
