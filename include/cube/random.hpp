// Random numbers inside a kernel. They have the same bits on every device, and as those of ops::uniform and
// ops::normal.
#pragma once

#include <array>
#include <concepts>
#include <cube/cube.hpp>
#include <cube/lang/random/variates.hpp>
#include <type_traits>
#include <utility>

namespace cube {

/// The four random words that Philox4x32-10 gives for a counter and a key. It is from Salmon, Moraes, Dror and Shaw,
/// "Parallel random numbers: as easy as 1, 2, 3" (2011).
inline std::array<Var<u32>, 4> philox(std::array<Var<u32>, 4> counter, const Var<u64>& key) {
  Var<u32> low = cast<u32>(key), high = cast<u32>(key >> 32);
  for (int round = 0; round < 10; ++round) {
    const auto first = cast<u64>(counter[0]) * 0xd2511f53U;
    const auto second = cast<u64>(counter[2]) * 0xcd9e8d57U;
    counter = {cast<u32>(second >> 32) ^ counter[1] ^ low, cast<u32>(second),
               cast<u32>(first >> 32) ^ counter[3] ^ high, cast<u32>(first)};
    low += 0x9e3779b9U;
    high += 0xbb67ae85U;
  }
  return counter;
}

/// One of the 2^64 sequences of random 32-bit words that a seed has, and a position in it. Its state is in device
/// variables, so it may be drawn from in branches and loops. Making one costs nothing, and it needs no memory.
class Random {
 public:
  /// Units that should get different numbers need different streams, such as their `absolute_pos()`. The generator
  /// begins at the word `4 * block` of its stream.
  Random(const Var<u64>& seed, const Var<u64>& stream, const Var<u64>& block = 0)
      : seed_(seed), stream_(stream), next_block_(block) {}
  /// A copy would repeat the numbers, which a helper that takes one by value would do silently.
  Random(const Random&) = delete;
  Random& operator=(const Random&) = delete;
  ~Random() = default;

  template <concepts::OneOf<u32, u64> T = u32>
  Var<T> bits() {
    return take<T, 1>()[0];
  }

  /// Uniform in [0, 1).
  template <concepts::OneOf<f32, f64> T = f32>
  Var<T> uniform() {
    return detail::Variates<T>::uniform(bits<typename detail::Variates<T>::Word>());
  }

  /// Uniform in [low, high), or `low` if the two are equal.
  template <concepts::OneOf<f32, f64> T = f32>
  Var<T> uniform(const std::type_identity_t<Var<T>>& low, const std::type_identity_t<Var<T>>& high,
                 SourceLocation at = SourceLocation::here()) {
    const Var<T> width = high - low;
    assert_({(width >= 0) & isfinite(width), at},
            "the range of a random float is reversed or not finite. Give low <= high, with a finite difference");
    const Var<T> x = fma(uniform<T>(), width, low);
    return select(x < high, x, low);  // The sum may round up to `high`.
  }

  /// Two independent numbers with a mean of 0 and a standard deviation of 1, for the price of one.
  template <concepts::OneOf<f32, f64> T = f32>
  std::pair<Var<T>, Var<T>> normal_pair() {
    const auto words = take<typename detail::Variates<T>::Word, 2>();
    return detail::Variates<T>::normal(words[0], words[1]);
  }

  template <concepts::OneOf<f32, f64> T = f32>
  Var<T> normal() {
    return normal_pair<T>().first;
  }

  /// From `begin` up to but not including `end`. It scales a fraction of twice the type's bits, so there is no loop,
  /// and no value is more likely than another by more than one part in 2^32.
  template <concepts::OneOf<i32, u32, i64, u64> T = u32>
  Var<T> integer(const std::type_identity_t<Var<T>>& begin, const std::type_identity_t<Var<T>>& end,
                 SourceLocation at = SourceLocation::here()) {
    using Word = std::make_unsigned_t<T>;
    assert_({begin < end, at}, "the range of a random integer is empty. It excludes its end, so give begin < end");
    const auto [low, high] = take<Word, 2>();
    const Var<Word> count = cast<Word>(end) - cast<Word>(begin), middle = high * count;
    const Var<bool> carries = middle + mul_hi(low, count) < middle;
    return cast<T>(cast<Word>(begin) + mul_hi(high, count) + cast<Word>(carries));
  }

  /// The same, with a message for a host number that `T` cannot hold.
  template <concepts::OneOf<i32, u32, i64, u64> T = u32, std::signed_integral N>
  Var<T> integer(N begin, const std::type_identity_t<Var<T>>& end, SourceLocation at = SourceLocation::here()) {
    if (std::is_unsigned_v<T> && begin < 0) {
      detail::Trace::current(at).fail({"an unsigned random integer cannot begin at ", i64{begin},
                                       ". The default type is u32, so write integer<i32>(begin, end)"});
    }
    return integer<T>(Var<T>(begin), end, at);
  }

 private:
  /// A draw begins at a multiple of its size, and so lies in one block of four words.
  template <class Word, std::size_t count>
  std::array<Var<Word>, count> take() {
    constexpr u32 words_in_each = sizeof(Word) / 4, words = count * words_in_each;
    next_word_ = (next_word_ + (words - 1)) / words * words;
    next_block_ += next_word_ / 4;
    is_block_ready_ = is_block_ready_ & (next_word_ < 4);
    const Var<u32> first = next_word_ % 4;
    if_(!is_block_ready_, [&] {
      block_ = philox(
          {cast<u32>(next_block_), cast<u32>(next_block_ >> 32), cast<u32>(stream_), cast<u32>(stream_ >> 32)}, seed_);
    });
    is_block_ready_ = true;
    std::array<Var<Word>, count> taken;
    for (u32 k = 0; k < words; ++k) {
      Var<u32> word = block_[k];
      for (u32 other = words; other < 4; other += words) word = select(first == other, block_[other + k], word);
      taken[k / words_in_each] |= cast<Word>(word) << 32 * (k % words_in_each);
    }
    next_word_ = first + words;
    return taken;
  }

  // The position is kept in two parts, so that in straight-line code the word and the branch fold to constants.
  Var<u64> seed_, stream_, next_block_;
  Var<u32> next_word_;  // from 0 to 4
  Var<bool> is_block_ready_;
  std::array<Var<u32>, 4> block_;
};

}  // namespace cube
