// Calls that do not match, and bad arguments on one rank, are errors on all the ranks that take part.
#include <sys/wait.h>
#include <unistd.h>

#include <climits>
#include <cube/structs.hpp>
#include <filesystem>
#include <fstream>
#include <functional>
#include <thread>

#include "collectives/ranks.hpp"
#include "support/temporary_folder.hpp"

using namespace cube;

struct Position {
  f32 x, y;
};
struct Velocity {
  f32 x, y;
};
CUBE_STRUCT(Position, x, y);
CUBE_STRUCT(Velocity, x, y);

RANKS_CASE("all ranks learn that one has another count, type, reduction, root or collective") {
  SKIP_UNLESS(size >= 2, "two ranks");
  const Buffer<i32> x = device.upload({1, 2}), y = device.upload({3, 4}), shorter = x.slice(0, 1);
  const Buffer<f32> floats = device.zeros<f32>(2);
  const auto check_odd_one = [&](const auto& odd, const auto& usual, const char* description) {
    CHECK_FAILS(rank == 1 ? odd() : usual(), CommunicationError, "rank 1 calls " + std::string(description));
  };
  const auto sum = [&] { world.all_reduce(device, x, x); };
  check_odd_one([&] { world.all_reduce(device, shorter, shorter); }, sum, "all_reduce (sum) of 1 i32");
  check_odd_one([&] { world.all_reduce(device, Buffer<i32>(), Buffer<i32>()); }, sum, "all_reduce (sum) of 0 i32");
  check_odd_one([&] { world.all_reduce(device, floats, floats); }, sum, "all_reduce (sum) of 2 f32");
  check_odd_one([&] { world.all_reduce(device, x, x, Reduction::max); }, sum, "all_reduce (max) of 2 i32");
  check_odd_one(
      sum, [&] { world.all_reduce(device, x, y); }, "all_reduce (sum) of 2 i32 in place");
  check_odd_one([&] { world.broadcast(device, x, 0); }, sum, "broadcast of 2 i32 from rank 0");
  check_odd_one([&] { world.broadcast(device, x, 1); }, [&] { world.broadcast(device, x, 0); },
                "broadcast of 2 i32 from rank 1");
  check_odd_one([&] { world.broadcast(device, device.zeros<Position>(2), 0); },
                [&] { world.broadcast(device, device.zeros<Velocity>(2), 0); }, "broadcast of 2 structs of 8 bytes");
  CHECK(x.download() == std::vector{1, 2});
  CHECK(y.download() == std::vector{3, 4});
  check_still_works();
}

RANKS_CASE("both ends learn that a send does not match its receive") {
  SKIP_UNLESS(size >= 2, "two ranks");
  const Buffer<i32> x = device.upload({rank, rank});
  if (rank == 0) {
    CHECK_FAILS(world.send(device, x, 1), CommunicationError, "but rank 1 receives 1 i32 from rank 0");
    CHECK_FAILS(world.send(device, x, 1), CommunicationError, "but rank 1 receives 2 u32 from rank 0");
  } else if (rank == 1) {
    CHECK_FAILS(world.receive(device, x.slice(0, 1), 0), CommunicationError, "but rank 0 sends 2 i32 to rank 1");
    CHECK_FAILS(world.receive(device, device.empty<u32>(2), 0), CommunicationError, "but rank 0 sends 2 i32");
  }
  if (rank <= 1) {
    CHECK_FAILS(world.send(device, x, 1 - rank), CommunicationError, "the ranks disagree");
    CHECK_FAILS(world.receive(device, x, 1 - rank), CommunicationError, "the ranks disagree");
  }
  CHECK(x.download() == std::vector{rank, rank});
  check_still_works();
}

RANKS_CASE("a receive that meets a collective closes the communicator on all ranks") {
  SKIP_UNLESS(size >= 2, "two ranks");
  const Buffer<i32> x = device.upload({1});
  if (rank == 0) CHECK_FAILS(world.receive(device, x, 1), CommunicationError, "in the same order");
  // If rank 0 could join now, the ranks beyond 1 would see matching calls, and wait for rank 1 forever.
  CHECK_FAILS(world.all_reduce(device, x, x), CommunicationError, "in the same order");
  CHECK_FAILS(world.all_reduce(device, x, x), CommunicationError, "The communicator is closed");
  CHECK(x.download()[0] == 1);
}

RANKS_CASE("one rank's bad argument is its LaunchError, and is quoted to the others") {
  const Buffer<i32> x = device.upload(std::vector(size + 2, 7)), one = x.slice(0, 1), all = x.slice(1, size + 1);
  const Device other = Device::open("check:sm_75");
  const auto check_refused = [&](const std::function<void()>& call, const std::string& why) {
    if (rank == 0) {
      CHECK_FAILS(call(), LaunchError, why);
    } else {
      CHECK_FAILS(world.all_reduce(device, x, x), CommunicationError, why);
    }
  };
  check_refused([&] { world.all_reduce(device, one, x.slice(1, 3)); }, "the input has 1 elements and the output has 2");
  check_refused([&] { world.all_gather(device, one, x); }, "The output must be " + std::to_string(size) + " times");
  check_refused([&] { world.reduce_scatter(device, x, one); }, "The input must be " + std::to_string(size) + " times");
  check_refused([&] { world.all_reduce(device, x.slice(0, 2), x.slice(1, 3)); }, "overlap. Pass the same buffer");
  check_refused([&] { world.reduce_scatter(device, all, all.slice(0, 1)); }, "overlap. Use buffers that are apart");
  if (size > 1) check_refused([&] { world.all_gather(device, all.slice(1, 2), all); }, "this rank's own block");
  check_refused([&] { world.broadcast(device, x, size); }, "the root is " + std::to_string(size));
  check_refused([&] { world.all_reduce(other, x, x); }, "the stream is on the device check:sm_75");
  check_refused([&] { world.all_reduce(device, other.zeros<i32>(1), one); }, "the input is on the device check:sm_75");
  check_refused([&] { world.all_reduce(device, one, other.zeros<i32>(1)); }, "the output is on the device check:sm_75");
  CHECK(x.download() == std::vector(size + 2, 7));
  check_still_works();
}

RANKS_CASE("a peer that cannot answer is refused, with the caller's line") {
  const Buffer<i32> x = device.upload({1});
  const std::string place = "mistakes.cpp:" + std::to_string(__LINE__ + 1) + ": in send on rank ";
  CHECK_FAILS(world.send(device, x, -1), LaunchError, place + std::to_string(rank) + ": the destination is -1");
  CHECK_FAILS(world.receive(device, x, size), LaunchError, "the source is " + std::to_string(size));
  CHECK_FAILS(world.send(device, x, rank), LaunchError, "its own peer");
  CHECK_FAILS(world.send_receive(device, x, next, x, previous), LaunchError, "overlap");
  check_still_works();
}

RANKS_CASE("a call inside one rank's capture is an error on all") {
  const Buffer<i32> x = device.upload({1}), y = device.zeros<i32>(1);
  const auto sum = [&](const DeviceOrStream& on) { world.all_reduce(on, x, y); };
  CHECK_FAILS(rank == 0 ? (void)device.capture(sum) : sum(device), Error, "Call it between replays");
  CHECK_FAILS(rank == 0 ? (void)device.capture([&](const Stream&) { sum(device); }) : sum(device), Error, "capture");
  check_still_works();
}

RANKS_CASE("open refuses transports that differ or cannot work, and a null MPI communicator") {
  CHECK_FAILS((void)Communicator::open({.ranks = MPI_COMM_NULL}), Error, "null");
  CHECK_FAILS((void)Communicator::open({.device = Device::open("check"), .transport = Transport::nccl}),
              CommunicationError, "rank 0 is not on a cuda device");
  SKIP_UNLESS(size >= 2, "two ranks");
  CHECK_FAILS((void)Communicator::open({.transport = rank == 1 ? Transport::mpi : Transport::automatic}),
              CommunicationError, "the ranks 0 and 1 ask for different transports");
  SKIP_UNLESS(device.name().starts_with("cuda"), "a cuda device");
  CHECK_FAILS((void)Communicator::open({.device = Device::open("cuda:0"), .transport = Transport::nccl}),
              CommunicationError, "the ranks 0 and 1 share a GPU");
}

RANKS_CASE("of two threads that call at once, one is refused") {
  SKIP_UNLESS(size >= 2, "two ranks");
  int threading = MPI_THREAD_SINGLE;
  MPI_Query_thread(&threading);
  CHECK(threading >= MPI_THREAD_SERIALIZED);
  const Buffer<i32> x = device.upload({1});
  // The other ranks join only once the refused thread has made this file, so the first is still waiting until then.
  const testing::TemporaryFolder folder;
  char signal[PATH_MAX] = {};
  (folder.path() / "refused").string().copy(signal, sizeof signal - 1);
  MPI_Bcast(signal, sizeof signal, MPI_CHAR, 0, MPI_COMM_WORLD);
  if (rank != 0) {
    while (!std::filesystem::exists(signal)) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    world.all_reduce(device, x, x);
  } else {
    std::string refusal;
    const auto call = [&] {
      try {
        world.all_reduce(device, x, x);
      } catch (const Error& error) {
        refusal = error.what();
        std::ofstream(signal) << refusal;
      }
    };
    std::thread second(call);
    call();
    second.join();
    CHECK(refusal.find("another thread is in a call") != std::string::npos);
  }
  CHECK(x.download()[0] == size);
}

RANKS_CASE("a forked child is refused, and tells the other ranks nothing") {
  std::optional<Communicator> inherited = Communicator::open();
  const pid_t child = fork();
  if (child == 0) {
    try {
      inherited->broadcast(device, Buffer<i32>(), 0);
    } catch (const Error& error) {
      inherited.reset();
      _exit(std::string_view(error.what()).find("a forked child is not a rank") == std::string_view::npos);
    }
    _exit(1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK_NOTHROW(inherited->broadcast(device, Buffer<i32>(), 0));
}
