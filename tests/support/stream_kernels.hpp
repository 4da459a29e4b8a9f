// Small launches for tests of the order of work.
#pragma once

#include <algorithm>
#include <thread>

#include "support/kernels.hpp"

namespace testing {

/// No two of these commute, so any change of their order shows.
inline void step(const auto& stream, cube::u32 term, const cube::Buffer<cube::u32>& in,
                 const cube::Buffer<cube::u32>& out) {
  using namespace cube;
  static const Kernel kernel{"step", [](Var<u32> c, Array<const u32> a, Array<u32> b) {
                               const auto i = absolute_pos();
                               if_(i < b.size(), [&] { b[i] = 3 * b[i] + 7 * a[i] + c; });
                             }};
  stream.launch(kernel, cover_units(out.size(), 32), term, in, out);
}

/// What `step` leaves in `out`.
inline std::vector<cube::u32> stepped(cube::u32 term, const std::vector<cube::u32>& in, std::vector<cube::u32> out) {
  for (std::size_t i = 0; i < out.size(); ++i) out[i] = 3 * out[i] + 7 * in[i] + term;
  return out;
}

/// Writes 1 to `out[index]`, or fails.
inline void mark_on(const auto& stream, const cube::Buffer<cube::u32>& out, cube::u32 index) {
  using namespace cube;
  static const Kernel mark{"mark", [](Array<u32> a, Var<u32> i) { a[i] = 1; }};
  stream.launch(mark, one_unit, out, index);
}

inline bool is_cuda() { return device().name().starts_with("cuda"); }
inline bool is_gpu() { return is_cuda() || is_vulkan(); }

/// Another device of the same kind, if there is one.
inline std::optional<cube::Device> sibling_device() {
  if (!is_cuda()) return cube::Device::open("check:sm_86");
  const std::vector<std::string> names = cube::Device::names();
  if (std::ranges::count(names, "cuda:1") == 0) return std::nullopt;
  return cube::Device::open(device().name() == "cuda:0" ? "cuda:1" : "cuda:0");
}

template <class T>
std::vector<T> values_of(const cube::HostBuffer<T>& host) {
  return {host.values().begin(), host.values().end()};
}

}  // namespace testing
