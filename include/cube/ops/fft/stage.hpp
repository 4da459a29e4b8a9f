// The stages of the FFT of one line.
#pragma once

#include <cube/ops/fft/plan.hpp>
#include <functional>
#include <optional>
#include <vector>

namespace cube::ops::detail::fourier {

/// `count` points of a line, which are `step` apart.
struct Comb {
  Var<u32> first;
  u32 step, count;

  Var<u32> operator[](u32 i) const { return first + i * step; }
};

template <class T>
using Load = std::function<Points<T>(const Comb&)>;
template <class T>
using Store = std::function<void(const Comb&, const Points<T>&)>;

/// Combines DFTs of `done` points into DFTs of `done * radix`.
template <class T>
class Stage {
 public:
  Stage(u32 length, u32 done, u32 radix) : done(done), radix(radix), butterflies(length / radix) {
    if (done == 1) return;
    std::vector<T> parts;
    for (u32 i = 1; i < radix; ++i) {
      for (u32 k = 0; k < done; ++k) {
        const auto [re, im] = host_root<T>(u64{i} * k, u64{done} * radix);
        parts.insert(parts.end(), {re, im});
      }
    }
    twiddles_.emplace(reinterpret<Pair<T>>(ConstantArray<T>(parts)));
  }

  /// In Stockham's order, which needs no digit reversal.
  Comb inputs(const Var<u32>& butterfly) const { return {butterfly, butterflies, radix}; }
  Comb outputs(const Var<u32>& butterfly) const {
    return {butterfly / done * (done * radix) + butterfly % done, done, radix};
  }

  Points<T> compute(const Var<u32>& butterfly, Points<T> x) const {
    for (u32 i = 1; twiddles_ && i < radix; ++i)
      x[i] = x[i] * Complex<T>::from((*twiddles_)[butterfly % done + (i - 1) * done]);
    return dft(x);
  }

  const u32 done, radix, butterflies;

 private:
  std::optional<Slice<const Pair<T>>> twiddles_;
};

template <class T>
std::vector<Stage<T>> stages_of(u32 length) {
  std::vector<Stage<T>> stages;
  u32 done = 1;
  for (const u64 radix : radices_of(target(), length)) {
    stages.emplace_back(length, done, static_cast<u32>(radix));
    done *= static_cast<u32>(radix);
  }
  return stages;
}

}  // namespace cube::ops::detail::fourier
