// Accesses that are not consecutive, which full gangs make with vectors and shuffles, and partial ones unit by unit.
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

template <class T, std::size_t size>
void check_indexed_structs_of() {
  using S = std::array<T, size>;
  const Kernel kernel{"indexed", [](Array<const S> table, Array<const u32> indices, Array<S> out) {
                        const auto i = absolute_pos();
                        exit_if(i >= indices.size());
                        if_(indices[i] < table.size(), [&] { out[i] = table[indices[i]]; });
                      }};
  std::vector<S> table(20), expected(75);
  std::vector<u32> indices(expected.size(), 1U << 30);
  for (std::size_t i = 0; i < table.size(); ++i) std::iota(table[i].begin(), table[i].end(), static_cast<T>(10 * i));
  for (u32 i = 0; i < indices.size(); ++i) {
    if (i % 5 != 0 && i / 8 != 1) expected[i] = table[indices[i] = i * 7 % 20];
  }
  const Buffer<S> out = device().zeros<S>(expected.size());
  device().launch(kernel, cover(indices.size()), device().upload(table), device().upload(indices), out);
  CHECK(out.download() == expected);
}

/// Reverses 75 vectors twice: with a load that goes backwards, and with such a store.
template <class T, int width>
void check_reversal() {
  using V = Vector<T, width>;
  const Kernel kernel{"reversal", [](Array<const V> in, Array<V> loaded, Array<V> stored) {
                        const auto i = absolute_pos();
                        exit_if(i >= in.size());
                        loaded[i] = in[in.size() - 1 - i];
                        stored[in.size() - 1 - i] = in[i];
                      }};
  const std::vector<T> in = iota<T>(75 * width);
  std::vector<T> expected(in.size());
  for (std::size_t i = 0; i < in.size(); ++i) expected[i] = in[(74 - i / width) * width + i % width];
  const Buffer<T> loaded = device().zeros<T>(in.size()), stored = device().zeros<T>(in.size());
  device().launch(kernel, {.cubes = 3, .units = 32}, device().upload(in), loaded, stored);
  CHECK(loaded.download() == expected);
  CHECK(stored.download() == expected);
}

TEST_CASE("units may go backwards") {
  check_reversal<i16, 1>();
  check_reversal<f32, 2>();
  check_reversal<f64, 2>();
}

TEST_CASE("units may have whole vectors at any indices") {
  const auto body = [](Array<u32> x) {
    const auto vectors = reinterpret<Vector<u32, 16>>(x);
    vectors[32 + (unit_pos() ^ 5)] = vectors[unit_pos() * 3 % 32];
  };
  std::vector<u32> expected = iota<u32>(64 * 16);
  for (u32 i = 0; i < 32 * 16; ++i) expected[(32 + (i / 16 ^ 5)) * 16 + i % 16] = i / 16 * 3 % 32 * 16 + i % 16;
  CHECK(run_on<u32>(iota<u32>(64 * 16), body, {.bounds = Bounds::unchecked}, {.units = 32}) == expected);
}

TEST_CASE("structs are loaded at any indices, and not at those of inactive units") {
  check_indexed_structs_of<f32, 3>();
  check_indexed_structs_of<i32, 4>();
  check_indexed_structs_of<f32, 6>();
}

TEST_CASE("consecutive stores to a local array are not taken for a struct") {
  const auto body = [](Array<u32> x) {
    LocalArray<u32> local(16);
    const auto part = reinterpret<Vector<u32, 1>>(local.slice(unit_pos(), 16));
    const Var<u32> a = x[unit_pos()], b = a + 1, c = a + 2, d = a + 3, e = a + 4;
    part[0] = a, part[1] = b, part[2] = c, part[3] = d, part[4] = e;
    x[unit_pos()] = local[x[4] + unit_pos()];
  };
  CHECK(run_on<u32>({10, 20, 30, 40, 3}, body, {.bounds = Bounds::unchecked}, {.units = 4}) ==
        std::vector<u32>{13, 23, 33, 43, 3});
}

TEST_CASE("structs of a few scalars are loaded and stored whole, and member by member") {
  check_structs_of<f32, 2>();
  check_structs_of<f32, 3>();
  check_structs_of<u32, 7>();
  check_structs_of<f64, 3>();
  check_structs_of<f64, 4>();
}

}  // namespace
}  // namespace strided_tests
