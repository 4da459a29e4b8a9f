// ops::rotary against a plain computation in doubles.
#include "ops/meter.hpp"
#include "ops/tensors.hpp"

using namespace cube;
using namespace testing;
using ops::Pairing;

namespace {

const std::vector<u32> positions{0, 7, 131071};

Doubles rotated(Doubles x, const Shape& shape, const std::vector<f32>& frequencies, Pairing pairing) {
  for (u64 row = 0; row < shape[0] * shape[1]; ++row) {
    for (u64 i = 0; i < frequencies.size(); ++i) {
      const double angle = static_cast<f32>(positions[row / shape[1]]) * frequencies[i];
      double& a = x[row * shape[2] + (pairing == Pairing::halves ? i : 2 * i)];
      double& b = (&a)[pairing == Pairing::halves ? frequencies.size() : 1];
      std::tie(a, b) = std::pair(a * std::cos(angle) - b * std::sin(angle), b * std::cos(angle) + a * std::sin(angle));
    }
  }
  return x;
}

/// `check` runs the plan for a processor too.
template <class T>
void check_rotary(u64 heads, u64 d, u64 turned, Place place, bool is_in_place) {
  const Shape shape{positions.size(), heads, d};
  const Doubles x = random_steps(count_of(shape), 1.0 / 32);
  const std::vector<f32> frequencies = ops::rotary_frequencies(turned);
  for (const Pairing pairing : {Pairing::halves, Pairing::interleaved}) {
    for (const bool is_forced : {false, true}) {
      if (is_forced && device().name() != "check") continue;
      INFO(text_of(shape), ", ", turned, " rotated, pairing ", static_cast<int>(pairing), ", forced ", is_forced);
      const Placed<T> in(shape, place, x), other(shape, place);
      const Placed<T>& out = is_in_place ? in : other;
      const auto at = device().upload(positions).view({positions.size()});
      const auto table = device().upload(frequencies).view({frequencies.size()});
      if (is_forced) {
        ops::detail::run_rotary(device(), 8, in.view, at, table, out.view, pairing);
      } else {
        ops::rotary(in.view, at, table, out.view, pairing);
      }
      check_values(out.values(), rotated(x, shape, frequencies, pairing), sizeof(T) == 4 ? 0 : 1.0 / 256, 2e-6);
    }
  }
}

TEST_SUITE("rotary") {
  TEST_CASE("both pairings, whole and partial, in any layout") {
    check_rotary<f32>(19, 64, 64, Place::dense, true);
    check_rotary<f32>(3, 11, 6, Place::reversed, false);
    check_rotary<f32>(2, 300, 280, Place::shifted, true);
    check_rotary<bf16>(5, 80, 32, Place::padded, false);
    check_rotary<bf16>(1, 4, 0, Place::dense, false);
  }
}

}  // namespace
