// Turns MPI's error codes into exceptions.
#pragma once

#include <mpi.h>

#include <cube/collectives/types.hpp>

namespace cube::detail::collectives {

inline void check_mpi(int code, const char* function) {
  if (code == MPI_SUCCESS) return;
  char meaning[MPI_MAX_ERROR_STRING + 1] = {};
  int length = 0;
  MPI_Error_string(code, meaning, &length);
  fail<CommunicationError>({function, " failed: ", meaning, ". MPI may be unusable now, so end the program"});
}

}  // namespace cube::detail::collectives

#define CUBE_DETAIL_MPI(function, ...) ::cube::detail::collectives::check_mpi(function(__VA_ARGS__), #function)
