// Converts between X, the spectrum of a real signal, and Z, that of the same data as half as many complex numbers.
//
// The points k and `half - k` of Z give the spectra of the even and the odd samples at k, and a butterfly of those
// gives the same two points of X. The same butterfly takes conj(X) to conj(Z), which is what an inverse transform
// needs. Either way the results are doubled.
#pragma once

#include <cube/ops/fft/pointwise.hpp>
#include <cube/ops/fft/stage.hpp>
#include <cube/ops/fft/twiddles.hpp>
#include <tuple>
#include <vector>

namespace cube::ops::detail::fourier {

/// The points k and `half - k`.
template <class T>
struct Mirrored {
  Complex<T> own, mirror;

  /// `root` is exp(-πi k / half).
  Mirrored untangled(const Complex<T>& root) const {
    const Complex<T> even = own + mirror.conjugate(), odd = (own - mirror.conjugate()) * root.times_minus_i();
    return {even + odd, (even - odd).conjugate()};
  }

  /// As in NumPy, an inverse ignores the imaginary parts of the first and the last frequency.
  Mirrored real_if(const Var<bool>& is_first) const {
    return {{own.re, select(is_first, 0, own.im)}, {mirror.re, select(is_first, 0, mirror.im)}};
  }
};

/// Untangles in a kernel that holds whole signals, which saves a trip through memory.
template <class T>
class Untangler {
 public:
  /// It takes the points `fine + coarse * step`, so that two short tables give all roots.
  Untangler(u32 half, u32 step)
      : half_(half), step_(step), fine_(roots(step, 1)), coarse_(roots(divide_up(half + 1, step), step)) {}

  /// Points of conj(Z), for a comb with this step that begins before it. `read` gives conj(X).
  Points<T> load(const Comb& points, const Load<T>& read) const {
    Points<T> z = read(points);
    const Points<T> mirrors = read({half_ - points[points.count - 1], step_, points.count});
    for (u32 i = 0; i < points.count; ++i) {
      const Mirrored<T> x{z[i], mirrors[points.count - 1 - i]};
      z[i] = (i == 0 ? x.real_if(points.first == 0) : x).untangled(root(points.first, i)).own;
    }
    return z;
  }

  /// Writes a point of X and its mirror, unless it is past the middle. `read` gives Z, and must wrap around at `half`.
  void store(const Var<u32>& fine, const Var<u32>& coarse, const Load<T>& read, const Store<T>& write) const {
    const Comb own{fine + coarse * step_, 1, 1}, mirror{half_ - own.first, 1, 1};
    if_(own.first < half_ / 2 + 1, [&] {
      const Mirrored<T> x = Mirrored<T>{read(own)[0], read(mirror)[0]}.untangled(root(fine, coarse));
      write(mirror, {x.mirror});
      write(own, {x.own});
    });
  }

  /// The values of `coarse` that `store` needs.
  u32 rounds() const { return half_ / 2 / step_ + 1; }

 private:
  /// As [re, im][root], so that neighbouring units load contiguous scalars.
  std::vector<T> roots(u64 count, u32 distance) const {
    std::vector<T> parts(2 * count);
    for (u64 i = 0; i < count; ++i) std::tie(parts[i], parts[count + i]) = host_root<T>(i * distance, 2 * half_);
    return parts;
  }

  Complex<T> root(const Var<u32>& fine, const Var<u32>& coarse) const {
    const auto entry = [](const ConstantArray<T>& table, const Var<u32>& i) {
      return Complex<T>{table[i], table[i + table.size() / 2]};
    };
    return entry(fine_, fine) * entry(coarse_, coarse);
  }

  u32 half_, step_;
  ConstantArray<T> fine_, coarse_;
};

/// Untangles longer signals, in launches of its own.
template <class T>
class UntanglingPass {
 public:
  UntanglingPass(const DeviceOrStream& on, u64 half) : count_(half / 2 + 1), table_(on, count_, 2, 2 * half) {}

  /// From Z to X, or from X to Z if the input is the longer.
  void launch(const DeviceOrStream& on, const TensorView<T>& in, const TensorView<T>& out) const {
    const auto body = [](const Point<T>& point, const Comptime<bool>& inverts, const Var<usize>& fine_blocks,
                         const Slice<const T>& table) {
      const Var<usize> k = point.index, mirror = (*inverts ? point.out_length : point.in_length) - k;
      const auto oriented = [&](const Complex<T>& z) { return *inverts ? z.conjugate() : z; };
      // Z is periodic, and has no point `half`. A branch keeps the other indices contiguous, where a select would not.
      const Complex<T> own = oriented(point.read(k));
      Mirrored<T> x{own, own};
      if_(mirror < point.in_length, [&] { x.mirror = oriented(point.read(mirror)); });
      if (*inverts) x = x.real_if(k == 0);
      x = x.untangled(Twiddles<T>(table, fine_blocks, 2, point.block, unit_pos_x())[1]);
      if_(mirror < point.out_length, [&] { point.write(mirror, oriented(x.mirror)); });
      point.write(k, oriented(x.own));
    };
    launch_points<Comptime<bool>, Var<usize>, Array<const T>>(on, "ops_fft_untangle", body, count_, in, out,
                                                              length_of(in) > length_of(out), table_.fine_blocks,
                                                              table_.entries);
  }

 private:
  u64 count_;
  TwiddleTable<T> table_;
};

}  // namespace cube::ops::detail::fourier
