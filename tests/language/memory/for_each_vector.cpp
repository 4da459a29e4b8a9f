// for_each_vector visits each element once, whatever the lengths and the alignments.
#include "support/kernels.hpp"

namespace for_each_vector_tests {
namespace {

using namespace cube;
using namespace testing;

TEST_CASE("for_each_vector takes whole vectors where the arrays are aligned alike, and scalars for the rest") {
  const Kernel kernel{"widths", [](Array<const i16> x, Array<i32> y) {
                        for_each_vector([](auto i, auto in, auto out) { out[i] += in[i] * 10 + in[i].width(); }, x, y);
                      }};
  const Buffer<i16> x = device().upload(iota<i16>(64));
  for (const u64 size : {0, 2, 41}) {
    for (const auto& [from, to] : {std::pair(0, 0), {1, 1}, {7, 3}, {1, 2}}) {
      const Buffer<i32> y = device().zeros<i32>(64);
      device().launch(kernel, {.cubes = 2, .units = 3}, x.slice(from, from + size), y.slice(to, to + size));
      std::vector<i32> expected(64);
      for (int k = 0; k < static_cast<int>(size); ++k) {
        const int start = (to + k) / 4 * 4;
        const bool is_in_vector = from % 4 == to % 4 && start >= to && start + 4 <= to + static_cast<int>(size);
        expected[to + k] = 10 * (from + k) + (is_in_vector ? 4 : 1);
      }
      CHECK(y.download() == expected);
    }
  }
  check_error<BoundsError>(
      [&] {
        device().launch(kernel, {}, x, device().zeros<i32>(63));
        device().sync();
      },
      {"argument 2"});
}

}  // namespace
}  // namespace for_each_vector_tests
