// How a matmul's accumulators get through the epilogue and into memory.
#pragma once

#include <algorithm>
#include <cube/ops/common/epilogue.hpp>
#include <cube/ops/matmul/common/operand.hpp>
#include <functional>
#include <tuple>
#include <utility>
#include <vector>

namespace cube::ops::detail::gemm {

/// Along which axes of the matrix an input of the epilogue varies. Along the others it is broadcast.
struct ExtraLayout {
  bool has_rows, has_columns;

  bool operator==(const ExtraLayout&) const = default;
};

/// Its constructor makes it an opaque Comptime value, so that layouts which lead to the same code share one
/// specialization.
struct OutputLayout {
  OutputLayout(std::vector<ExtraLayout> extras, u32 vector_width, bool has_tensor_map)
      : extras(std::move(extras)), vector_width(vector_width), has_tensor_map(has_tensor_map) {}

  bool operator==(const OutputLayout&) const = default;

  std::vector<ExtraLayout> extras;
  u32 vector_width;     ///< The output consists of aligned vectors of this many elements, up to 4.
  bool has_tensor_map;  ///< It can have one, and its rows end at multiples of 16 bytes.
};

/// What a kernel's output is specialized for. A launch's key looks into a pair, but not into a struct that holds a
/// DeviceFunction.
template <class Sum, class Out, class... Extra>
using OutputConfig = std::pair<EpilogueOf<Sum, Out, Extra...>, OutputLayout>;

/// Where a kernel's results go: to the output, or to the partial sums of a split tile.
template <class Sum>
struct DestinationOf {
  /// Writes consecutive columns, as far as they lie in the output.
  std::function<void(const Coordinate& first, const Vars<Sum>& accumulators)> store;
  bool is_output;
  bool has_narrow_pairs;  ///< A pair of elements is only 4 bytes, and a store can take two pairs.
};
using Destination = DestinationOf<f32>;

/// Writes an aligned vector of 1, 2 or 4 elements.
template <class T>
void store_vector(const Slice<T>& memory, const Var<usize>& offset, const Vars<T>& x) {
  const Slice<T> destination = memory.slice(offset, offset + x.size());
  if (x.size() == 1) memory[offset] = x[0];
  if (x.size() == 2) reinterpret<Vector<T, 2>>(destination)[0] = Vector<T, 2>{x[0], x[1]};
  if (x.size() == 4) reinterpret<Vector<T, 4>>(destination)[0] = Vector<T, 4>{x[0], x[1], x[2], x[3]};
}

/// In a fragment, a unit's elements come in pairs of columns, and four neighbouring units hold 8 columns of a row.
template <class Accumulators>
void store_fragment(const Destination& to, const Coordinate& corner, const Accumulators& accumulators) {
  for (u32 k = 0; k < accumulators.size(); k += 2) {
    if (!to.has_narrow_pairs) {
      to.store(corner.moved(accumulators.row(k), accumulators.column(k)), {accumulators[k], accumulators[k + 1]});
    } else if (k % 8 < 4) {
      // Those 8 columns would be half a sector. So neighbours exchange a pair: the even unit stores both pairs here,
      // and the odd one both pairs 8 columns further on.
      const auto is_odd = unit_pos() % 2 == 1;
      const auto exchanged = [&](u32 i) {
        return plane_shuffle_xor(select(is_odd, accumulators[i], accumulators[i + 4]), 1);
      };
      const Var<f32> first = exchanged(k), second = exchanged(k + 1);
      to.store(corner.moved(accumulators.row(k), accumulators.column(k) + select(is_odd, 6u, 0u)),
               {select(is_odd, first, accumulators[k]), select(is_odd, second, accumulators[k + 1]),
                select(is_odd, accumulators[k + 4], first), select(is_odd, accumulators[k + 5], second)});
    }
  }
}

/// The output and its epilogue. It erases the types of the epilogue's inputs, so that the paths need not be
/// instantiated for them.
template <class Out, class Sum = f32>
class Output {
 public:
  template <class... Extra>
  Output(const OutputConfig<Sum, Out, Extra...>& config, Tensor<Out> tensor, Tensor<const Extra>... extras)
      : tensor(std::move(tensor)),
        has_tensor_map(config.second.has_tensor_map),
        vector_width_(config.second.vector_width),
        can_speculate_(config.first.can_speculate()) {
    epilogue_ = [&, extras...](const Coordinate& at, const Var<Sum>& sum) {
      [[maybe_unused]] auto layout = config.second.extras.begin();
      const std::tuple<Var<Extra>...> inputs{read_extra(extras, *layout++, at)...};
      return std::apply([&](const auto&... each) { return config.first(sum, each...); }, inputs);
    };
  }
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;
  ~Output() = default;

  const Tensor<Out> tensor;
  const bool has_tensor_map;

  /// Applies the epilogue, at a coordinate that may lie outside the matrix. There `cpu` must not read the inputs, and
  /// `check` would report a NaN. A GPU saves the branch if nothing can show that it did.
  Var<Out> finish(const Coordinate& at, const Var<Sum>& sum) const {
    if (can_speculate_ && target().has_ptx()) return epilogue_(at, sum);
    return select(
        is_inside(at), [&] { return epilogue_(at, sum); }, 0);
  }

  DestinationOf<Sum> destination() const {
    const auto store = [this](const Coordinate& first, const Vars<Sum>& accumulators) {
      const u32 width = std::min(vector_width_, static_cast<u32>(accumulators.size()));
      for (u32 k = 0; k < accumulators.size(); k += width) {
        const Coordinate at = first.moved(0, k);
        if_(is_inside(at), [&] {
          Vars<Out> results;
          for (u32 i = 0; i < width; ++i) results.push_back(epilogue_(at.moved(0, i), accumulators[k + i]));
          store_vector<Out>(tensor, offset_in(tensor, at), results);
        });
      }
    };
    return {store, true, sizeof(Out) == 2 && vector_width_ == 4};
  }

 private:
  Var<bool> is_inside(const Coordinate& at) const {
    return (at.row < tensor.shape(row_axis)) & (at.column < tensor.shape(column_axis));
  }

  /// On a GPU a bias is read without a condition, so that the rows which share an element of it share the load. On
  /// `cpu` only elements inside the matrix are asked for, and clamping would turn a vector load into a gather.
  template <class U>
  Var<U> read_extra(const Tensor<const U>& extra, ExtraLayout layout, const Coordinate& at) const {
    const bool is_on_cpu = is_cpu(target());
    const auto along = [&](bool varies, int axis, const Var<usize>& coordinate) {
      return !varies ? Var<usize>() : is_on_cpu ? coordinate : clamped(extra, axis, coordinate);
    };
    const Var<usize> offset =
        offset_in(extra, {clamped(extra, 0, at.outer), clamped(extra, 1, at.inner),
                          along(layout.has_rows, row_axis, at.row), along(layout.has_columns, column_axis, at.column)});
    if (!layout.has_rows || !layout.has_columns || is_on_cpu) return extra[offset];
    return select(is_inside(at), extra[offset], 0);
  }

  u32 vector_width_;
  bool can_speculate_;
  std::function<Var<Out>(const Coordinate&, const Var<Sum>&)> epilogue_;
};

}  // namespace cube::ops::detail::gemm
