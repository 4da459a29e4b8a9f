// A rank's failed launch becomes an error on the others, and a rank that gives up leaves none of them waiting.
#include <functional>
#include <stdexcept>

#include "collectives/ranks.hpp"

using namespace cube;

RANKS_CASE("a failed input stops each collective on all ranks, and changes no output") {
  const Stream other = device.new_stream();
  const Buffer<i32> in = device.empty<i32>(size), out = device.upload(std::vector(size, -1));
  const std::function<void()> calls[] = {
      [&] { world.all_reduce(device, in, out); },
      [&] { world.all_gather(device, in.slice(0, 1), out); },
      [&] { world.reduce_scatter(device, in, out.slice(0, 1)); },
      [&] { world.broadcast(device, rank == last ? in : out, last); },
  };
  for (const auto& call : calls) {
    in.write(std::vector(size, 0));
    fill_with_rank(other, in, rank == last);  // On a GPU, it has not even run when the call is made.
    if (rank == last) {
      CHECK_FAILS(call(), BoundsError, "kernel \"fill\"");
    } else {
      CHECK_FAILS(call(), CommunicationError, "rank " + std::to_string(last) + " has failed: ");
    }
    // A failure that has been thrown still counts.
    CHECK_FAILS(call(), Error, "kernel \"fill\"");
    CHECK(out.download() == std::vector(size, -1));
  }
  check_still_works();
}

RANKS_CASE("what was computed from a failed launch is refused too, until it is written again") {
  const Buffer<i32> bad = device.zeros<i32>(1), derived = device.empty<i32>(1);
  fill_with_rank(device, bad, rank == 0);
  device.copy(bad, derived);
  CHECK_FAILS(world.all_reduce(device, derived, derived), Error, "by way of a copy");
  if (rank == 0) derived.write({0});
  world.all_reduce(device, derived, derived);
  CHECK(derived.download()[0] == size * last / 2);
}

RANKS_CASE("good values replace a failed output, and its error is still thrown") {
  const Buffer<i32> out = device.zeros<i32>(size + 1);
  fill_with_rank(device, out, true);
  world.all_gather(device, device.upload({rank}), out.slice(0, size));
  CHECK(out.slice(0, size).download() == testing::tabulate<i32>(size, std::identity()));
  CHECK_THROWS_AS(device.sync(), BoundsError);
  CHECK_THROWS_AS(out.download(), BoundsError);
}

RANKS_CASE("a failed send stops the messages of that rank, and no others") {
  SKIP_UNLESS(size >= 3, "three ranks");
  const Buffer<i32> in = device.zeros<i32>(1), out = device.upload({-1});
  fill_with_rank(device, in, rank == 0);
  const auto shift = [&] { world.send_receive(device, in, next, out, previous); };
  if (rank == 0) {
    CHECK_THROWS_AS(shift(), BoundsError);
  } else if (rank == 1 || rank == last) {
    CHECK_FAILS(shift(), CommunicationError, "rank 0 has failed: ");
  } else {
    shift();
  }
  CHECK(out.download()[0] == (rank <= 1 ? -1 : previous));
  check_still_works();
}

RANKS_CASE("an uncaught failure travels down a chain of ranks that never talk to its source") {
  SKIP_UNLESS(size >= 3, "three ranks");
  const auto program = [&] {
    const Communicator chain = Communicator::open();
    const Buffer<i32> in = device.zeros<i32>(1), out = device.empty<i32>(1);
    fill_with_rank(device, in, rank == 0);
    for (;;) chain.send_receive(device, in, rank == last ? no_rank : next, out, rank == 0 ? no_rank : previous);
  };
  CHECK_FAILS(program(), Error, "kernel \"fill\"");
  check_still_works();
}

RANKS_CASE("a rank that leaves by an exception of its own releases the others") {
  SKIP_UNLESS(size >= 2, "two ranks");
  const auto program = [&] {
    const Communicator inner = Communicator::open();
    if (rank == last) throw std::runtime_error("no input file");
    const Buffer<i32> x = device.upload({1});
    CHECK_FAILS(inner.all_reduce(device, x, x), CommunicationError, "has left by an exception");
    inner.broadcast(device, x, 0);
  };
  CHECK_FAILS(program(), std::runtime_error, rank == last ? "no input file" : "The communicator is closed");
  check_still_works();
}

RANKS_CASE("closing waits for nobody, and the other ranks can still send to each other") {
  SKIP_UNLESS(size >= 3, "three ranks");
  std::optional<Communicator> inner = Communicator::open({.transport = Transport::mpi});
  if (rank == 0) inner.reset();
  check_still_works();
  const Buffer<i32> x = device.upload({rank});
  if (rank == 1) inner->send(device, x, 2);
  if (rank == 2) inner->receive(device, x, 1);
  CHECK(x.download()[0] == (rank == 2 ? 1 : rank));
  if (rank != 0) CHECK_FAILS(inner->receive(device, x, 0), CommunicationError, "rank 0 has closed its communicator");
}

RANKS_CASE("if one rank cannot open its device, none gets a communicator") {
  const std::string usual = detail::environment("CUBE_DEVICE");
  if (rank == last) setenv("CUBE_DEVICE", "abacus", 1);
  CHECK_FAILS((void)Communicator::open(), Error, "abacus");
  setenv("CUBE_DEVICE", usual.c_str(), 1);
  check_still_works();
}
