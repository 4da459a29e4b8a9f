// The way from a matmul's accumulators, through the epilogue, to memory.
#pragma once

#include <array>
#include <cube/ops/matmul/operand.hpp>
#include <functional>
#include <tuple>
#include <utility>

namespace cube::ops::detail::gemm {

/// Along which of a matrix's axes an input of the epilogue changes.
struct ExtraForm {
  bool has_rows, has_columns;

  bool operator==(const ExtraForm&) const = default;
};

template <class Out, class... Extra>
struct OutputForm {
  Function<Out, f32, Extra...> epilogue;
  std::array<ExtraForm, sizeof...(Extra)> extras;
  u32 vector_width = 1;         ///< The output is made of aligned vectors of this many elements, up to 4.
  bool has_tensor_map = false;  ///< It can have one, and its rows end at multiples of 16 bytes.

  /// The other members are opaque too, so forms that lead to the same code share a specialization.
  void detail_visit(cube::detail::KeyVisitor& visitor) const {
    epilogue.detail_visit(visitor);
    visitor.add_opaque(std::tuple(extras, vector_width, has_tensor_map));
  }
};

/// Where a kernel's results go: to the output, or to the partial sums of a split tile.
struct Destination {
  /// Writes consecutive columns, as far as they lie in the output.
  std::function<void(const Coordinate& first, const Lanes<f32>& sums)> store;
  bool is_output;
  bool has_narrow_pairs;  ///< Two elements are 4 bytes, and a store can take four.
};

/// Writes an aligned vector of 1, 2 or 4 elements.
template <class T>
void store_vector(const Slice<T>& memory, const Var<usize>& offset, const Lanes<T>& x) {
  const Slice<T> place = memory.slice(offset, offset + x.size());
  if (x.size() == 1) memory[offset] = x[0];
  if (x.size() == 2) reinterpret<Vector<T, 2>>(place)[0] = Vector<T, 2>{x[0], x[1]};
  if (x.size() == 4) reinterpret<Vector<T, 4>>(place)[0] = Vector<T, 4>{x[0], x[1], x[2], x[3]};
}

/// In a fragment, a unit's elements come in pairs of columns, and four units have 8 columns of a row.
template <class Sums>
void store_fragment(const Destination& to, const Coordinate& corner, const Sums& sums) {
  for (u32 k = 0; k < sums.size(); k += 2) {
    if (!to.has_narrow_pairs) {
      to.store(corner.moved(sums.row(k), sums.column(k)), {sums[k], sums[k + 1]});
    } else if (k % 8 < 4) {
      // That would be half a sector. So neighbours trade: one takes both pairs here, the other those 8 columns on.
      const auto is_odd = unit_pos() % 2 == 1;
      const auto got = [&](u32 i) { return plane_shuffle_xor(select(is_odd, sums[i], sums[i + 4]), 1); };
      const Var<f32> first = got(k), second = got(k + 1);
      to.store(corner.moved(sums.row(k), sums.column(k) + select(is_odd, 6u, 0u)),
               {select(is_odd, first, sums[k]), select(is_odd, second, sums[k + 1]), select(is_odd, sums[k + 4], first),
                select(is_odd, sums[k + 5], second)});
    }
  }
}

/// The output and its epilogue, with the types of the epilogue's inputs out of the way.
template <class Out>
class Output {
 public:
  template <class... Extra>
  Output(const OutputForm<Out, Extra...>& form, Tensor<Out> tensor, Tensor<const Extra>... extras)
      : tensor(std::move(tensor)),
        has_tensor_map(form.has_tensor_map),
        vector_width_(form.vector_width),
        is_epilogue_checked_(form.epilogue.bounds() == Bounds::report) {
    epilogue_ = [this, &form, extras...](const Coordinate& at, const Var<f32>& sum) {
      return [&]<std::size_t... k>(std::index_sequence<k...>) {
        const std::tuple<Var<Extra>...> read{element(extras, form.extras[k], at)...};
        return form.epilogue(sum, std::get<k>(read)...);
      }
      (std::index_sequence_for<Extra...>());
    };
  }
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;
  ~Output() = default;

  const Tensor<Out> tensor;
  const bool has_tensor_map;

  /// The output's element for a sum. The coordinate may lie outside the matrix.
  Var<Out> finish(const Coordinate& at, const Var<f32>& sum) const {
    if (!is_epilogue_checked_) return epilogue_(at, sum);
    return select(
        is_inside(at), [&] { return epilogue_(at, sum); }, 0);
  }

  Destination destination() const {
    const auto store = [this](const Coordinate& first, const Lanes<f32>& sums) {
      const u32 width = std::min(vector_width_, static_cast<u32>(sums.size()));
      for (u32 k = 0; k < sums.size(); k += width) {
        const Coordinate at = first.moved(0, k);
        if_(is_inside(at), [&] {
          Lanes<Out> results;
          for (u32 lane = 0; lane < width; ++lane) results.push_back(epilogue_(at.moved(0, lane), sums[k + lane]));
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
  Var<U> element(const Tensor<const U>& extra, ExtraForm form, const Coordinate& at) const {
    const bool is_on_cpu = target().simd_bytes() != 0;
    const auto along = [&](bool changes, int axis, const Var<usize>& coordinate) {
      return !changes ? Var<usize>() : is_on_cpu ? coordinate : clamped(extra, axis, coordinate);
    };
    const Var<usize> offset =
        offset_in(extra, {clamped(extra, 0, at.outer), clamped(extra, 1, at.inner),
                          along(form.has_rows, row_axis, at.row), along(form.has_columns, column_axis, at.column)});
    if (!form.has_rows || !form.has_columns || is_on_cpu) return extra[offset];
    return select(is_inside(at), extra[offset], 0);
  }

  u32 vector_width_;
  bool is_epilogue_checked_;
  std::function<Var<Out>(const Coordinate&, const Var<f32>&)> epilogue_;
};

}  // namespace cube::ops::detail::gemm
