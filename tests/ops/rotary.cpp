// ops::rotary against a plain computation in doubles.
#include "meter.hpp"
#include "tensors.hpp"

using namespace cube;
using namespace testing;
using ops::Pairing;

namespace rotary_tests {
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
void check_rotary(u64 heads, u64 d, u64 rotary_dim, Place place, bool is_in_place) {
  const Shape shape{positions.size(), heads, d};
  const Doubles x = random_steps(count_of(shape), 1.0 / 32);
  const std::vector<f32> frequencies = ops::rotary_frequencies(rotary_dim);
  for (const Pairing pairing : {Pairing::halves, Pairing::interleaved}) {
    for (const bool is_forced : {false, true}) {
      if (is_forced && device().name() != "check") continue;
      INFO(text_of(shape), ", ", rotary_dim, " rotated, pairing ", static_cast<int>(pairing), ", forced ", is_forced);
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

TEST_SUITE_BEGIN("rotary");

TEST_CASE("both pairings, whole and partial, in any layout") {
  check_rotary<f32>(19, 64, 64, Place::dense, true);
  check_rotary<f32>(3, 11, 6, Place::reversed, false);
  check_rotary<f32>(2, 300, 280, Place::shifted, true);
  check_rotary<bf16>(5, 80, 32, Place::padded, false);
  check_rotary<bf16>(1, 4, 0, Place::dense, false);
}

TEST_CASE("the output may overlap the input at another place") {
  const Doubles x = random_steps(3 * 2 * 8, 1.0 / 32);
  const Placed<f32> all({3, 2, 8}, Place::dense, x);
  const std::vector<f32> frequencies = ops::rotary_frequencies(8);
  ops::rotary(all.view.slice(0, 0, 2), device().upload(positions).slice(0, 2), device().upload(frequencies),
              all.view.slice(0, 1, 3));
  const Doubles got = all.values();
  check_values({got.begin() + 16, got.end()},
               rotated({x.begin(), x.end() - 16}, {2, 2, 8}, frequencies, Pairing::halves), 0, 2e-6);
}

TEST_CASE("the usual frequencies") {
  CHECK(ops::rotary_frequencies(4) == std::vector<f32>{1, 0.01f});
  CHECK(ops::rotary_frequencies(8, 16) == std::vector<f32>{1, 0.5f, 0.25f, 0.125f});
  check_error<LaunchError>([] { ops::rotary_frequencies(7); }, {"7 elements", "even"});
  check_error<LaunchError>([] { ops::rotary_frequencies(8, 0); }, {"the base is 0"});
}

TEST_CASE("shapes that do not fit are refused") {
  const Buffer<f32> x = device().zeros<f32>(16), two = device().zeros<f32>(2);
  const Buffer<u32> at = device().zeros<u32>(2);
  check_error<LaunchError>([&] { ops::rotary(x, at, two, x); }, {"ops::rotary", "[16]", "three axes"});
  check_error<LaunchError>([&] { ops::rotary(x.view({2, 2, 4}), at, two, two); }, {"the output [2]"});
  check_error<LaunchError>([&] { ops::rotary(x.view({4, 1, 4}), at, two, x); }, {"each of the 4 tokens"});
  check_error<LaunchError>([&] { ops::rotary(x.view({2, 4, 2}), at, two, x); }, {"frequencies [2]", "up to 1"});
}

TEST_CASE("on a GPU, it moves whole sectors without bank conflicts") {
  SKIP_UNLESS(device().name() == "check", "the check device");
  const TensorView<bf16> x = device().zeros<bf16>(2 * 32 * 128).view({2, 32, 128});
  for (const Pairing pairing : {Pairing::halves, Pairing::interleaved}) {
    const Traffic traffic = profiled_traffic(
        [&](const Stream& on) { ops::rotary(on, x, device().zeros<u32>(2), device().zeros<f32>(64), x, pairing); });
    CHECK(traffic.bank_conflicts == 0);
    CHECK(traffic.sectors < 2 * 512 * 105 / 100);
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace rotary_tests
