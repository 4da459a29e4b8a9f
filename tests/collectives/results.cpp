// Each call gives what a loop on the host gives.
#include <algorithm>
#include <cube/structs.hpp>
#include <functional>
#include <limits>

#include "collectives/ranks.hpp"

using namespace cube;
using testing::tabulate;

struct Particle {
  f32 mass;
  i16 kind;
};
CUBE_STRUCT(Particle, mass, kind);

namespace {

/// Small enough for every type to hold the product of three ranks' exactly. Some are negative if `T` has a sign.
template <class T>
int term(int rank, int i) {
  return (rank * 3 + i) % 5 - (std::is_unsigned_v<T> ? 0 : 2);
}

int combine(Reduction reduction, int a, int b) {
  if (reduction == Reduction::sum) return a + b;
  if (reduction == Reduction::product) return a * b;
  return reduction == Reduction::min ? std::min(a, b) : std::max(a, b);
}

template <class T>
void check_reductions(const Communicator& world) {
  constexpr int block = 70;  // enough for MPI's vector instructions
  const Device device = world.device();
  const int count = block * world.size();
  const Buffer<T> in = device.upload(tabulate<T>(count, [&](int i) { return term<T>(world.rank(), i); }));
  const Buffer<T> all = device.empty<T>(count), part = device.empty<T>(block);
  for (const Reduction reduction : {Reduction::sum, Reduction::product, Reduction::min, Reduction::max}) {
    INFO(std::string(element_name<T>()), ", reduction ", static_cast<int>(reduction));
    const auto reduced = [&](int i) {
      int result = term<T>(0, i);
      for (int rank = 1; rank < world.size(); ++rank) result = combine(reduction, result, term<T>(rank, i));
      return result;
    };
    world.all_reduce(device, in, all, reduction);
    CHECK(all.download() == tabulate<T>(count, reduced));
    world.reduce_scatter(device, in, part, reduction);
    CHECK(part.download() == tabulate<T>(block, [&](int i) { return reduced(world.rank() * block + i); }));
  }
}

template <class... T>
void check_reductions_of(const Communicator& world) {
  (check_reductions<T>(world), ...);
}

template <class T>
void check_unsigned_order(const Communicator& world) {
  constexpr T highest = std::numeric_limits<T>::max();
  const Buffer<T> x = world.device().upload({world.rank() == 0 ? highest : T{1}});
  world.all_reduce(world.device(), x, x, Reduction::max);
  CHECK(x.download()[0] == highest);
}

}  // namespace

static_assert(!concepts::Reducible<i16> && !concepts::Reducible<bool> && !concepts::Reducible<Particle>);

RANKS_CASE("the transport is NCCL just where the ranks have a GPU each") {
  const auto gpus = std::ranges::count_if(Device::names(), [](const auto& name) { return name.starts_with("cuda"); });
  const bool has_gpu_each = size > 1 && device.name().starts_with("cuda") && gpus >= size;
  CHECK(world.transport() == (has_gpu_each && CUBE_DETAIL_HAS_NCCL ? Transport::nccl : Transport::mpi));
  if (has_gpu_each) CHECK(device.name() == "cuda:" + std::to_string(rank));
  CHECK(Communicator::open({.transport = Transport::mpi}).transport() == Transport::mpi);
}

RANKS_CASE("all_reduce and reduce_scatter have every reduction for every type") {
  check_reductions_of<i8, u8, i32, u32, i64, u64, f16, bf16, f32, f64>(world);
  check_unsigned_order<u8>(world);
  check_unsigned_order<u32>(world);
  check_unsigned_order<u64>(world);
}

RANKS_CASE("all_gather puts the blocks in the order of the ranks, also in place") {
  const Buffer<i16> own = device.upload(tabulate<i16>(3, [&](int i) { return 3 * rank + i; }));
  const Buffer<i16> apart = device.empty<i16>(3 * size), in_place = device.zeros<i16>(3 * size);
  const Buffer<i16> block = in_place.slice(3 * rank, 3 * rank + 3);
  device.copy(own, block);
  world.all_gather(device, own, apart);
  world.all_gather(device, block, in_place);
  CHECK(apart.download() == tabulate<i16>(3 * size, std::identity()));
  CHECK(in_place.download() == apart.download());
}

RANKS_CASE("broadcast carries structs from any root, and writes only its slice") {
  for (int root = 0; root < size; ++root) {
    const Particle own{0.5f + static_cast<f32>(rank), static_cast<i16>(rank)};
    const Buffer<Particle> particles = device.upload({own, own, own});
    world.broadcast(device, particles.slice(1, 2), root);
    const std::vector<Particle> got = particles.download();
    CHECK(got[1].mass == 0.5f + static_cast<f32>(root));
    CHECK(std::vector<int>{got[0].kind, got[1].kind, got[2].kind} == std::vector{rank, root, rank});
  }
}

RANKS_CASE("send and receive pass a growing message down a chain") {
  const Buffer<i32> visited = device.upload(std::vector(size, rank));
  world.receive(device, visited.slice(0, rank), rank == 0 ? no_rank : previous);
  world.send(device, visited.slice(0, rank + 1), rank == last ? no_rank : next);
  CHECK(visited.download() == tabulate<i32>(size, [&](int i) { return std::min(i, rank); }));
}

RANKS_CASE("send_receive shifts around a ring what MPI would not buffer, and to the rank itself") {
  constexpr int count = 100'000;
  const auto values_of = [](int owner) { return tabulate<i32>(count, [&](int i) { return owner * count + i; }); };
  const Buffer<i32> in = device.upload(values_of(rank)), out = device.empty<i32>(count);
  world.send_receive(device, in, next, out, previous);
  CHECK(out.download() == values_of(previous));
  world.send_receive(device, in, rank, out, rank);
  CHECK(out.download() == values_of(rank));
}

RANKS_CASE("empty buffers move nothing") {
  const Buffer<i32> none, empty = device.empty<i32>(0);
  world.all_reduce(device, none, none);
  world.all_gather(device, empty, none);
  world.reduce_scatter(device, none, empty);
  world.broadcast(device, none, last);
  world.send_receive(device, empty, next, none, previous);
  check_still_works();
}

RANKS_CASE("a call is ordered with the work on other streams") {
  const Stream before = device.new_stream(), during = device.new_stream(), after = device.new_stream();
  const Buffer<i32> in = device.zeros<i32>(2), out = device.upload({-1, -1});
  const Buffer<i32> old_out = device.empty<i32>(2), new_out = device.empty<i32>(2), zeros = device.zeros<i32>(2);
  fill_with_rank(before, in);
  after.copy(out, old_out);
  world.all_reduce(during, in, out);
  before.copy(zeros, in);
  after.copy(out, new_out);
  CHECK(new_out.download() == std::vector(2, size * last / 2));
  CHECK(old_out.download() == std::vector{-1, -1});
}

RANKS_CASE("precompile passes over a call, even on one rank alone") {
  const Buffer<i32> x = device.upload({1});
  if (rank == 0) device.precompile([&](const Stream& stream) { world.all_reduce(stream, x, x); });
  CHECK(x.download()[0] == 1);
  check_still_works();
}

RANKS_CASE("the ranks may have different kinds of device") {
  const Communicator mixed = Communicator::open({.device = rank == 0 ? Device::open("check:sm_80") : device});
  const Buffer<i32> x = mixed.device().upload({rank + 1});
  mixed.all_reduce(mixed.device(), x, x);
  CHECK(x.download()[0] == size * (size + 1) / 2);
}

RANKS_CASE("a communicator spans a part of the ranks, and leaves the program's own messages alone") {
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
  int message = 0;
  MPI_Request own = MPI_REQUEST_NULL;
  MPI_Irecv(&message, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, half, &own);

  const Communicator part = Communicator::open({.device = device, .ranks = half, .transport = Transport::mpi});
  const Buffer<i32> members = device.empty<i32>(part.size());
  part.all_gather(device, device.upload({rank}), members);
  CHECK(members.download() == tabulate<i32>((size + 1 - rank % 2) / 2, [&](int i) { return 2 * i + rank % 2; }));

  MPI_Send(&size, 1, MPI_INT, part.rank(), 0, half);
  MPI_Wait(&own, MPI_STATUS_IGNORE);
  CHECK(message == size);
  MPI_Comm_free(&half);
}

RANKS_CASE("what is too large for one call of MPI goes in pieces") {
  using namespace detail::collectives;
  constexpr int block = 5;
  const auto channel = MpiLifetime::start().open_channel(MPI_COMM_WORLD);
  const MpiTransport mpi(*channel, 2 * sizeof(i32));
  std::vector<i32> in = tabulate<i32>(block * size, [&](int i) { return 100 * rank + i; });
  const auto run = [&](Operation operation, u64 sent, u64 received) {
    std::vector<i32> out(received);
    const auto type = static_cast<u32>(detail::Scalar::i32);
    const Header header{.operation = operation, .sent = {sent, 4, type}, .received = {received, 4, type}};
    mpi.run({"test", {}, header, {.bytes = 4 * sent}, {.bytes = 4 * received}, next, previous},
            reinterpret_cast<u8*>(in.data()), reinterpret_cast<u8*>(out.data()));
    return out;
  };
  const auto sum = [&](int i) { return 50 * size * last + size * i; };
  CHECK(run(Operation::all_reduce, block, block) == tabulate<i32>(block, sum));
  CHECK(run(Operation::reduce_scatter, in.size(), block) ==
        tabulate<i32>(block, [&](int i) { return sum(block * rank + i); }));
  CHECK(run(Operation::all_gather, block, in.size()) ==
        tabulate<i32>(block * size, [](int i) { return i / block * 100 + i % block; }));
  CHECK(run(Operation::send_receive, block, block) == tabulate<i32>(block, [&](int i) { return 100 * previous + i; }));
  channel->close("");
}
