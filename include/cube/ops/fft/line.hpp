// Reads and writes one line of a pass in global memory, with the factors that apply on the way in and out.
#pragma once

#include <cube/ops/fft/stage.hpp>
#include <cube/ops/fft/twiddles.hpp>
#include <functional>
#include <optional>

namespace cube::ops::detail::fourier {

/// The parameters of a pass's kernel.
template <class T>
struct Pass {
  const PassConfig& config;
  Var<usize> count;  ///< as in PassPlan
  Var<T> in_sign, out_sign, scale;
  Var<usize> fine_blocks;
  Slice<const T> twiddles;
  Tensor<const Pair<T>> in;
  Tensor<Pair<T>> out;

  int inner_axis() const { return in.rank() - 3; }
};

template <class T>
class Line {
 public:
  /// Its coordinate on the inner axis is `block * lanes + lane`. A line that is not valid reads zeros.
  Line(const Pass<T>& pass, const Var<usize>& outer, const Var<usize>& block, const Var<usize>& lane,
       const Var<bool>& is_valid)
      : pass_(pass), is_valid_(is_valid) {
    const PassConfig& config = pass.config;
    const u32 lanes = lanes_of<T>(target());
    const int axis = pass.inner_axis();
    // Strides that are known to be 1 become constants, which on `cpu` turns the units' accesses into vectors.
    const auto locate = [&](const Tensor<const Pair<T>>& tensor, Access access) -> Location {
      const auto stride = [&](int of, Access if_one) {
        return access == if_one ? Var<usize>(1) : Var<usize>(tensor.stride(of));
      };
      return {offset_of(tensor, outer, 0, axis) + (block * lanes + lane) * stride(axis, Access::across),
              stride(axis + 1, Access::along)};
    };
    source_ = locate(pass.in, config.load);
    destination_ = locate(pass.out, config.store);

    if (config.twiddles == TwiddleAxis::inner) {
      twiddles_.emplace(pass.twiddles, pass.fine_blocks, config.length, block, lane);
    } else if (config.twiddles == TwiddleAxis::outer) {
      const auto k = outer % pass.in.shape(axis - 1);
      twiddles_.emplace(pass.twiddles, pass.fine_blocks, config.length, k / lanes, k % lanes);
    }
  }

  Points<T> load(const Comb& points) const {
    Points<T> x(points.count);
    if_valid([&] {
      for (u32 i = 0; i < points.count; ++i)
        x[i] = prepared(Complex<T>::from(pass_.in[source_.offset(points[i])]), points[i]);
    });
    return x;
  }

  void store(const Comb& points, const Points<T>& y) const {
    if_valid([&] {
      for (u32 i = 0; i < points.count; ++i) pass_.out[destination_.offset(points[i])] = finished(y[i]).pair();
    });
  }

  /// The same for contiguous points that fill a `Vector<T>`.
  Points<T> load_run(const Comb& points) const {
    Points<T> x(points.count);
    if_valid([&] {
      const auto offset = source_.offset(points.first);
      const Vector<T> run = reinterpret<Vector<T>>(pass_.in.slice(offset, offset + points.count))[0];
      for (u32 i = 0; i < points.count; ++i) x[i] = prepared({run[2 * i], run[2 * i + 1]}, points[i]);
    });
    return x;
  }

  void store_run(const Comb& points, const Points<T>& y) const {
    if_valid([&] {
      Vector<T> run;
      for (u32 i = 0; i < points.count; ++i) {
        const Complex<T> z = finished(y[i]);
        run[2 * i] = z.re;
        run[2 * i + 1] = z.im;
      }
      const auto offset = destination_.offset(points.first);
      reinterpret<Vector<T>>(pass_.out.slice(offset, offset + points.count))[0] = run;
    });
  }

 private:
  struct Location {
    Var<usize> start, stride;

    Var<usize> offset(const Var<u32>& point) const { return start + point * stride; }
  };

  void if_valid(const std::function<void()>& body) const {
    if (!pass_.config.is_ragged) return body();
    if_(is_valid_, [&] { body(); });
  }

  /// The first pass conjugates for an inverse transform, and the others multiply by twiddle factors.
  Complex<T> prepared(const Complex<T>& z, const Var<u32>& point) const {
    return twiddles_ ? z * (*twiddles_)[point] : Complex<T>{z.re, z.im * pass_.in_sign};
  }
  Complex<T> finished(const Complex<T>& z) const { return z.scaled(pass_.scale, pass_.scale * pass_.out_sign); }

  const Pass<T>& pass_;
  Var<bool> is_valid_;
  Location source_, destination_;
  std::optional<Twiddles<T>> twiddles_;
};

}  // namespace cube::ops::detail::fourier
