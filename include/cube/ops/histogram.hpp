// The public function histogram, which counts elements in bins of equal width, or in those that a lambda picks.
#pragma once

#include <bit>
#include <cmath>
#include <cube/ops/histogram/kernel.hpp>
#include <cube/ops/map/overlap.hpp>
#include <limits>
#include <numeric>

namespace cube::concepts {

/// The types that atomics can count in.
template <class H>
concept CounterData = DataOf<H, i32, u32, i64, u64>;

/// A lambda that takes an element of `In`, and gives an integer.
template <class F, class In>
concept BinPicker = requires(const F& f) {
  { f(std::declval<Var<typename In::value_type>>()) } -> DeviceInteger;
};

}  // namespace cube::concepts

namespace cube::ops {
namespace detail {

inline constexpr u32 no_bin = std::numeric_limits<u32>::max();

/// Unlike `select`, this leaves no branch around the computation of the bin.
inline Var<u32> or_no_bin(const Var<bool>& has_bin, const Var<u32>& bin) { return bin | (cast<u32>(has_bin) - 1); }

/// The arguments of a histogram, checked against each other.
template <class T, class Count>
class HistogramCall {
 public:
  template <class In, class Out>
  HistogramCall(const DeviceOrStream& on, const In& in, const Out& counts)
      : on_(on), in_(as_stored(in)), counts_(flattened(output_view(name, as_view(counts), {}))) {
    if (bins() == 0 || bins() >= u64{1} << 31)
      refuse(name, "the output has ", bins(), " elements. Give it one for each bin, at least 1 and fewer than 2^31");
    if (!fits_element<Count>(in.size()))
      refuse(name, "a count of up to ", in.size(), " does not fit in ", element_name<Count>(),
             ". Give the output a wider type");
    check_devices(name, on, {{"the input", in.device()}, {"the output", counts.device()}});
  }

  template <class... P>
  void run(const BinFunction<T, P...>& bin_of, P... parameters) const {
    const TensorView<T> in = unaliased(on_, in_, counts_);
    run_elementwise(on_, identity_function<Count>(), counts_, Count{0});
    if (in.size() == 0) return;
    // The order does not matter, so it follows that of memory.
    const Layout sorted = Layout(in).with_axes(Layout(in).memory_order()).coalesced();
    launch_histogram(on_, bin_of, sorted.applied_to(in), counts_, parameters...);
  }

  void run_on_floats(f64 lower, f64 upper) const {
    using Real = real_t<T>;
    static constexpr Real first_without_fraction = 1 / std::numeric_limits<Real>::epsilon();
    if (bins() > static_cast<u64>(first_without_fraction))
      refuse(name, "f32 cannot tell ", bins(), " bins apart. Give at most 2^23, or an input of f64");
    const Real from = static_cast<Real>(lower), to = static_cast<Real>(upper), width = to - from;
    const auto scale = static_cast<Real>(static_cast<f64>(bins()) / width);
    if (!(width > 0 && std::isfinite(width) && std::isfinite(scale))) refuse_range(lower, upper);
    const auto bin_of = [](const Var<T>& stored, const Var<Real>& start, const Var<Real>& end, const Var<Real>& factor,
                           const Var<u32>& last) {
      const Var<Real> x = cast<Real>(stored);
      // Adding this leaves a whole number in the low bits, which is faster than a cast that must saturate.
      const auto shifted = bit_cast<bits_t<Real>>(floor((x - start) * factor) + first_without_fraction);
      const auto bin = cast<u32>(shifted - std::bit_cast<bits_t<Real>>(first_without_fraction));
      // Rounding may carry an element just below the end past the last bin.
      return or_no_bin((x >= start) & (x < end), cube::min(bin, last));
    };
    run(BinFunction<T, Real, Real, Real, u32>::stateless(bin_of, Bounds::unchecked), from, to, scale,
        static_cast<u32>(bins() - 1));
  }

  /// The bin is exactly `(x - lower) * bins / (upper - lower)`, rounded down.
  template <class Lower, class Upper>
  void run_on_integers(Lower lower, Upper upper) const {
    using Wide = std::conditional_t<std::is_same_v<T, u64>, u64, i64>;
    if (!fits_element<Wide>(lower) || !fits_element<Wide>(upper) ||
        static_cast<Wide>(lower) >= static_cast<Wide>(upper))
      refuse_range(+lower, +upper);
    const u64 start = static_cast<Wide>(lower), range = static_cast<u64>(static_cast<Wide>(upper)) - start;
    const u64 common = std::gcd(bins(), range), multiplier = bins() / common, divisor = range / common;
    if (range > std::numeric_limits<u64>::max() / multiplier) {
      refuse(name, "the bins of a range of ", range, " in ", bins(),
             " parts cannot be computed in 64 bits. Give a range that is a multiple of the number of bins");
    }
    // Arithmetic in 32 bits is several times faster. It suits a range that lies within the values of a narrow type.
    const bool is_narrow = sizeof(T) <= 4 && range * multiplier <= no_bin && fits_element<Narrow>(lower) &&
                           fits_element<Narrow>(static_cast<Wide>(upper) - 1);
    using Function = BinFunction<T, u64, u64, u64, u64>;
    run(!is_narrow                        ? Function::stateless(IntegerBin<u64, true>(), Bounds::unchecked)
        : multiplier == 1 && divisor == 1 ? Function::stateless(IntegerBin<u32, false>(), Bounds::unchecked)
                                          : Function::stateless(IntegerBin<u32, true>(), Bounds::unchecked),
        start, range, multiplier, divisor);
  }

 private:
  static constexpr const char* name = "histogram";
  using Narrow = std::conditional_t<std::is_signed_v<T>, i32, u32>;

  /// An element below the start wraps around to an offset past the range.
  template <class Word, bool scales>
  struct IntegerBin {
    Var<u32> operator()(const Var<T>& x, const Var<u64>& start, const Var<u64>& range, const Var<u64>& multiplier,
                        const Var<u64>& divisor) const {
      const Var<Word> offset = cast<Word>(x) - cast<Word>(start);
      if (!scales) return cast<u32>(offset);
      return or_no_bin(offset < cast<Word>(range), cast<u32>(offset * cast<Word>(multiplier) / cast<Word>(divisor)));
    }
  };

  u64 bins() const { return counts_.size(); }

  template <class Lower, class Upper>
  [[noreturn]] void refuse_range(Lower lower, Upper upper) const {
    refuse(name, "the range from ", lower, " to ", upper, " cannot be divided into bins of ", element_name<T>(),
           ". Give finite ends, with the lower one first");
  }

  const DeviceOrStream& on_;
  TensorView<T> in_;
  TensorView<Count> counts_;
};

template <class In, class Out>
using histogram_call_t = HistogramCall<stored_t<element_t<In>>, element_t<Out>>;

}  // namespace detail

// `counts` has an element for each bin, and is overwritten. An element that falls into no bin is not counted.

/// Bins of equal width, from `lower` up to but not including `upper`.
template <concepts::NumberData In, concepts::NumberFor<In> Lower, concepts::NumberFor<In> Upper,
          concepts::CounterData Out>
void histogram(const DeviceOrStream& on, const In& in, Lower lower, Upper upper, const Out& counts) {
  const detail::histogram_call_t<In, Out> call(on, in, counts);
  if constexpr (concepts::FloatData<In>) {
    call.run_on_floats(static_cast<f64>(lower), static_cast<f64>(upper));
  } else {
    call.run_on_integers(lower, upper);
  }
}
template <concepts::NumberData In, concepts::NumberFor<In> Lower, concepts::NumberFor<In> Upper,
          concepts::CounterData Out>
void histogram(const In& in, Lower lower, Upper upper, const Out& counts) {
  ops::histogram(counts.device(), in, lower, upper, counts);
}

/// `bin_of(x)` gives the number of an element's bin.
template <concepts::ScalarData In, concepts::BinPicker<In> F, concepts::CounterData Out>
void histogram(const DeviceOrStream& on, const F& bin_of, const In& in, const Out& counts) {
  using namespace detail;
  using T = element_t<In>;
  const auto on_stored = [&](const Var<stored_t<T>>& x) -> Var<u32> {
    const auto bin = bin_of(Var<T>(cast<T>(x)));
    // A negative bin of up to 32 bits wraps to a number past the last bin. A wider one could wrap to any.
    if constexpr (concepts::OneOf<value_t<decltype(bin)>, i64, u64, usize>)
      return cast<u32>(cube::min(cast<u64>(bin), no_bin));
    else
      return cast<u32>(bin);
  };
  histogram_call_t<In, Out>(on, in, counts).run(BinFunction<stored_t<T>>::traced("histogram", on.target(), on_stored));
}
template <concepts::ScalarData In, concepts::BinPicker<In> F, concepts::CounterData Out>
void histogram(const F& bin_of, const In& in, const Out& counts) {
  ops::histogram(counts.device(), bin_of, in, counts);
}

template <class Unused = void>
detail::WrongArguments histogram(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::histogram takes (in, lower, upper, counts) or (bin_of, in, counts): a Buffer or "
                "TensorView of numbers; ends that are floats only if the elements are, or a lambda that returns an "
                "integer; and counts of 32- or 64-bit integers");
  return {};
}

}  // namespace cube::ops
