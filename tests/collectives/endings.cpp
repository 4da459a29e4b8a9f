// The ways in which a program can end. Each case needs processes of its own, so collectives.cmake starts it by name.
#include <cstdio>
#include <cstdlib>

#include "collectives/ranks.hpp"

using namespace cube;

TEST_CASE("ending: finalize" * doctest::skip()) {
  MPI_Init(nullptr, nullptr);
  const testing::Ranks ranks;
  const Buffer<i32> x = ranks.device.upload({1});
  ranks.check_still_works();
  // The program ends MPI while its communicator is alive, and one rank does so early.
  if (ranks.rank != 0) CHECK_FAILS(ranks.world.broadcast(ranks.device, x, 0), CommunicationError, "rank 0 has ended");
  MPI_Finalize();
  CHECK_FAILS(ranks.world.broadcast(ranks.device, x, 0), CommunicationError, "rank 0 has ended MPI");
  CHECK_FAILS((void)Communicator::open(), Error, "MPI cannot start again");
}

TEST_CASE("ending: exit" * doctest::skip()) {
  const testing::Ranks ranks;
  if (ranks.rank == 0) std::exit(0);
  CHECK_FAILS(ranks.world.receive(ranks.device, Buffer<i32>(), 0), CommunicationError, "rank 0 has ended MPI");
}

/// It passes if the job ends at all, and has printed the error.
TEST_CASE("ending: error" * doctest::skip()) {
  const testing::Ranks ranks;
  if (ranks.rank == 0) std::exit(3);
  try {
    ranks.world.receive(ranks.device, Buffer<i32>(), 0);
  } catch (const CommunicationError& error) {
    std::fprintf(stderr, "%s\n", error.what());
  }
  MPI_Barrier(MPI_COMM_WORLD);  // Only the launcher can get a rank out of this.
}
