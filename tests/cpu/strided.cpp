// The members of small structs, which full gangs move with shuffles, and partial ones unit by unit.
#include "support/kernels.hpp"

namespace strided_tests {
namespace {

using namespace cube;
using namespace testing;

template <class T, std::size_t size>
void check_structs_of() {
  using S = std::array<T, size>;
  const Kernel kernel{"members", [](Array<const S> in, Array<S> whole, Array<S> part) {
                        const auto i = absolute_pos();
                        exit_if(i >= in.size());
                        Var<S> reversed;
                        for (std::size_t k = 0; k < size; ++k) reversed[k] = in[i][size - 1 - k];
                        whole[i] = reversed;
                        part[i][size - 1] = reversed[0] + 1;
                      }};
  std::vector<S> in(75), whole = in, part = in;
  for (std::size_t i = 0; i < in.size(); ++i) {
    std::iota(in[i].begin(), in[i].end(), static_cast<T>(10 * i));
    std::ranges::reverse_copy(in[i], whole[i].begin());
    part[i].back() = in[i].back() + 1;
  }
  const Buffer<S> wholes = device().zeros<S>(in.size()), parts = device().zeros<S>(in.size());
  device().launch(kernel, cover(in.size()), device().upload(in), wholes, parts);
  CHECK(wholes.download() == whole);
  CHECK(parts.download() == part);
}

TEST_CASE("structs of a few scalars are loaded and stored whole, and member by member") {
  check_structs_of<f32, 2>();
  check_structs_of<f32, 3>();
  check_structs_of<u32, 7>();
  check_structs_of<f64, 3>();
}

}  // namespace
}  // namespace strided_tests
