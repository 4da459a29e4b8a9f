// What the tests of collectives share. Every rank runs every case, in the same order.
//
// Use CHECK and not REQUIRE, so that a rank whose check fails still makes the calls that the others wait for.
#pragma once

#include <cube/collectives.hpp>
#include <string>
#include <vector>

#include "support/kernels.hpp"

namespace testing {

/// A new communicator for each case, which is a base of its body.
struct Ranks {
  const cube::Communicator world = cube::Communicator::open();
  const cube::Device device = world.device();
  const int rank = world.rank(), size = world.size(), last = size - 1;
  const int next = (rank + 1) % size, previous = (rank + last) % size;

  /// Stores this rank's number in all of `out`. If it `fails`, it also stores past the end.
  void fill_with_rank(const cube::DeviceOrStream& on, const cube::Buffer<cube::i32>& out, bool fails = false) const {
    using namespace cube;
    static const Kernel fill{"fill", [](Var<i32> value, Var<u32> count, Array<i32> all) {
                               for (const auto i : range(count)) all[i] = value;
                             }};
    on.launch(fill, Launch{}, rank, out.size() + (fails ? 1 : 0), out);
  }

  /// The ranks are still in step, and no message is left over.
  void check_still_works() const {
    const cube::Buffer<cube::i32> one = device.upload({1}), got = device.zeros<cube::i32>(1);
    world.all_reduce(device, one, one);
    CHECK(one.download()[0] == size);
    world.send_receive(device, device.upload({rank}), next, got, previous);
    CHECK(got.download()[0] == previous);
  }
};

/// `value(i)` for each i below `count`.
template <class T>
std::vector<T> tabulate(int count, const auto& value) {
  std::vector<T> values(static_cast<std::size_t>(count));
  for (int i = 0; i < count; ++i) values[i] = static_cast<T>(value(i));
  return values;
}

}  // namespace testing

#define RANKS_CASE(name) TEST_CASE_FIXTURE(testing::Ranks, name)
#define CHECK_FAILS(call, Type, part) CHECK_THROWS_WITH_AS(call, doctest::Contains(std::string(part).c_str()), Type)
