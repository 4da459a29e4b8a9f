// The stages of Stockham's FFT of one line, which leaves its results in order and so needs no bit reversal.
#pragma once

#include <cube/ops/fft/plan.hpp>
#include <optional>
#include <vector>

namespace cube::ops::detail::fourier {

/// `count` points of a line, which are `step` apart.
struct Comb {
  Var<u32> first;
  u32 step, count;

  Var<u32> operator[](u32 i) const { return first + i * step; }
};

/// Combines DFTs of `done` points into DFTs of `done * radix`.
template <class T>
class Stage {
 public:
  Stage(u32 length, u32 done, u32 radix) : butterflies(length / radix), done_(done), radix_(radix) {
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

  Comb inputs(const Var<u32>& butterfly) const { return {butterfly, butterflies, radix_}; }
  Comb outputs(const Var<u32>& butterfly) const {
    return {butterfly / done_ * (done_ * radix_) + butterfly % done_, done_, radix_};
  }

  Points<T> compute(const Var<u32>& butterfly, Points<T> x) const {
    for (u32 i = 1; twiddles_ && i < radix_; ++i)
      x[i] = x[i] * Complex<T>::from((*twiddles_)[butterfly % done_ + (i - 1) * done_]);
    return dft(x);
  }

  const u32 butterflies;

 private:
  u32 done_, radix_;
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
