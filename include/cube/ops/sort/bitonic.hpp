// Batcher's bitonic sorting network, over a local array of each unit. On `cpu` a comparison is then a minimum and a
// maximum of two SIMD vectors, with no shuffle and no branch that depends on the data.
#pragma once

#include <array>
#include <cube/cube.hpp>
#include <limits>

namespace cube::ops::detail::sorting {

/// Each pass over the words does three stages of the network in registers.
template <class Word>
class BitonicSort {
 public:
  /// The array must have room to pad the length to a power of two, and to at least 8.
  static void sort(const Slice<Word>& words, const Var<usize>& length) {
    const BitonicSort network(words, length);
    // Every comparison moves the larger word up. So the padding stays at the end, and blocks of it can be skipped.
    const Var<usize> padded = bit_ceil(cube::max(length, radix));
    for (auto i : range(length, padded)) words[i] = std::numeric_limits<Word>::max();
    network.pass(1, Pass::sort);
    for (auto level : range(1, bit_width(padded / radix))) {
      Var<usize> stride = 1U << level;
      network.pass(stride, Pass::merge);
      // The last two passes have strides of 8 and 1. They may repeat some stages, which changes nothing.
      while_([&] { return stride > radix; },
             [&] {
               stride = cube::max(stride / radix, radix);
               network.pass(stride, Pass::clean);
             });
      network.pass(1, Pass::clean);
    }
  }

 private:
  static constexpr u32 radix = 8;
  using Group = std::array<Var<Word>, radix>;

  /// What a block holds before a pass: any words, two sorted halves, or a bitonic sequence.
  enum class Pass { sort, merge, clean };

  BitonicSort(const Slice<Word>& words, const Var<usize>& length) : words_(words), length_(length) {}

  /// Compares each word with the one whose index differs in the bits of `mask`.
  static void stage(Group& group, u32 mask) {
    for (u32 low = 0; low < radix; ++low) {
      const u32 high = low ^ mask;
      if (high < low) continue;
      const Var<Word> a = group[low], b = group[high];
      group[low] = cube::min(a, b);
      group[high] = cube::max(a, b);
    }
  }

  /// Works on blocks of `radix * stride` words, in groups whose words are `stride` apart.
  void pass(const Var<usize>& stride, Pass kind) const {
    for (auto block : range(0, length_, radix * stride)) {
      for (auto i : range(stride)) {
        // A merge compares each word with its mirror image, which is in the group at the other end of the stride.
        const Var<usize> lower = block + i, upper = kind == Pass::merge ? Var<usize>(block + stride - 1 - i) : lower;
        const auto position = [&](u32 k) { return (k < radix / 2 ? lower : upper) + k * stride; };
        Group group;
        for (u32 k = 0; k < radix; ++k) group[k] = words_[position(k)];
        if (kind == Pass::sort) {
          for (const u32 mask : {1, 3, 1}) stage(group, mask);
        }
        for (const u32 mask : {kind == Pass::clean ? 4 : 7, 2, 1}) stage(group, mask);
        for (u32 k = 0; k < radix; ++k) words_[position(k)] = group[k];
      }
    }
  }

  Slice<Word> words_;
  Var<usize> length_;
};

}  // namespace cube::ops::detail::sorting
