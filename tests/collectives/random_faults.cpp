// Random programs in which ranks go wrong at random. Every rank must get to the end, and never with a wrong result.
#include <algorithm>
#include <random>
#include <vector>

#include "collectives/ranks.hpp"

using namespace cube;

namespace {

enum class Fault { none, failed_launch, other_count, other_call, leaves };

struct Step {
  bool is_collective;
  std::vector<Fault> faults;  ///< of each rank
};

Step random_step(std::mt19937& random, int ranks) {
  Step step{random() % 2 == 0, std::vector(ranks, Fault::none)};
  for (Fault& fault : step.faults) {
    if (random() % (4 * ranks) == 0) fault = static_cast<Fault>(1 + random() % 4);
  }
  return step;
}

}  // namespace

RANKS_CASE("random faults never give a wrong result or a hang") {
  int results = 0, errors = 0;
  for (u32 seed = 0; seed < 40; ++seed) {
    INFO("seed ", seed);
    std::mt19937 random(seed);
    const Communicator inner = Communicator::open();
    bool has_had_fault = false;
    for (int i = 0; i < 8; ++i) {
      const Step step = random_step(random, size);
      const Fault fault = step.faults[rank];
      if (fault == Fault::leaves) break;
      has_had_fault |= std::ranges::count(step.faults, Fault::none) != size;

      const int count = fault == Fault::other_count ? 2 : 1;
      const bool is_collective = step.is_collective != (fault == Fault::other_call);
      const Buffer<i32> in = device.empty<i32>(count), out = device.empty<i32>(count);
      fill_with_rank(device, in, fault == Fault::failed_launch);
      try {
        is_collective ? inner.all_reduce(device, in, out) : inner.send_receive(device, in, next, out, previous);
        CHECK(out.download() == std::vector(count, is_collective ? size * last / 2 : previous));
        for (int source = 0; source < size; ++source) {
          if (is_collective || source == previous) CHECK(step.faults[source] != Fault::failed_launch);
        }
        ++results;
      } catch (const Error&) {
        CHECK(has_had_fault);
        ++errors;
      }
      // A closed communicator refuses a call before it looks at the input, which leaves the failure unthrown.
      if (fault == Fault::failed_launch) CHECK_THROWS_AS(in.download(), BoundsError);
    }
  }
  CHECK(results > 0);
  CHECK(errors > 0);
}
