# Finds MPI for the tests, the sample and the benchmark of <cube/collectives.hpp>. MPI_HOME may name its prefix.

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI 3 QUIET COMPONENTS CXX)
if(MPI_CXX_FOUND)
  # A file that is compiled with -pthread could not use the precompiled headers. The linker still gets it.
  set_property(TARGET MPI::MPI_CXX PROPERTY INTERFACE_COMPILE_OPTIONS "")
  set_property(TARGET MPI::MPI_CXX PROPERTY INTERFACE_SYSTEM_INCLUDE_DIRECTORIES ${MPI_CXX_INCLUDE_DIRS})
else()
  cube_leave_out("collectives, because MPI (libopenmpi-dev) was not found")
endif()

# cube_add_tests_on_ranks(COUNT DEVICES NAME TARGET ARGUMENT...): as cube_add_test_on, for each of a list of devices
# and under mpiexec. The tests are named NAME.COUNT_ranks.DEVICE.
function(cube_add_tests_on_ranks count devices name target)
  set(test_launcher "${PROJECT_SOURCE_DIR}/tests/collectives/on-ranks" "${MPIEXEC_EXECUTABLE}" ${count})
  foreach(device IN LISTS devices)
    cube_add_test_on(${device} ${name}.${count}_ranks ${target} ${ARGN})
    # A fault here is likely to show as a hang.
    set_tests_properties(${name}.${count}_ranks.${device} PROPERTIES TIMEOUT 180)
  endforeach()
endfunction()
