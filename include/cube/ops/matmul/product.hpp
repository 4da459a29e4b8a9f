// What the four matmul kernels share: their arguments, the order of the tiles, and the way from a sum to the output.
#pragma once

#include <array>
#include <cube/ops/lanes.hpp>
#include <cube/ops/matmul/tiling.hpp>
#include <cube/tensor_cores.hpp>
#include <functional>
#include <utility>

namespace cube::ops::detail {

/// All tensors have two axes that count matrices, and then those of a matrix. An axis of one element is repeated.
inline constexpr int row_axis = 2, column_axis = 3;

/// A factor is passed as it is stored, with its consecutive axis last.
struct FactorForm {
  bool has_depth_last;  ///< `a` is m by k, or `b` is n by k.
  bool has_vectors;     ///< It is made of aligned vectors of 4 elements.

  bool operator==(const FactorForm&) const = default;
};

/// Along which of a matrix's axes an input of the epilogue changes.
struct ExtraForm {
  bool has_rows, has_columns;

  bool operator==(const ExtraForm&) const = default;
};

/// What a kernel is specialized for.
template <class Out, class... Extra>
struct Design {
  Tiling tiling;
  FactorForm a, b;
  u32 store_width;    ///< The output is made of aligned vectors of this many elements, up to 4.
  bool stores_tiles;  ///< It can have a tensor map, and its rows end at multiples of 16 bytes.
  Function<Out, f32, Extra...> epilogue;
  std::array<ExtraForm, sizeof...(Extra)> extras;

  bool operator==(const Design&) const = default;
};

/// Where a tile begins in the output.
struct Spot {
  Var<usize> outer, inner, row, column;
};

template <class T>
Var<usize> repeated(const Tensor<T>& tensor, int axis, const Var<usize>& coordinate) {
  return min(coordinate, tensor.shape(axis) - 1);
}

/// One launch of a kernel, with the types of the epilogue's inputs out of the way.
template <class T, class Out>
class Product {
 public:
  template <class... Extra>
  Product(const Design<Out, Extra...>& design, Tensor<const T> a, Tensor<const T> b, Tensor<Out> out,
          Tensor<const Extra>... extras)
      : tiling(design.tiling),
        a_form(design.a),
        b_form(design.b),
        stores_tiles(design.stores_tiles),
        a(std::move(a)),
        b(std::move(b)),
        out(std::move(out)),
        store_width_(design.store_width),
        is_epilogue_checked_(design.epilogue.bounds() == Bounds::report) {
    epilogue_ = [this, &design, extras...](const Spot& at, const Var<f32>& sum) {
      return [&]<std::size_t... k>(std::index_sequence<k...>) {
        const std::tuple<Var<Extra>...> read{element(extras, design.extras[k], at)...};
        return design.epilogue(sum, std::get<k>(read)...);
      }
      (std::index_sequence_for<Extra...>());
    };
  }
  Product(const Product&) = delete;
  Product& operator=(const Product&) = delete;
  ~Product() = default;

  const Tiling tiling;
  const FactorForm a_form, b_form;
  const bool stores_tiles;
  const Tensor<const T> a, b;
  const Tensor<Out> out;

  Var<usize> depth() const { return a.shape(a_form.has_depth_last ? column_axis : row_axis); }
  Var<usize> tiles() const { return out.shape(0) * out.shape(1) * down() * across(); }

  /// Tiles are numbered down the columns of bands, so that those which run together share rows of `a` and columns of
  /// `b` in the cache.
  Spot spot_of(const Var<usize>& tile) const {
    constexpr u32 band_rows = 16;
    const auto matrix = tile / (down() * across());
    const auto number = tile % (down() * across());
    const auto top = number / (band_rows * across()) * band_rows;
    const auto height = min(down() - top, band_rows);
    const auto within = number % (band_rows * across());
    return {matrix / out.shape(1), matrix % out.shape(1), (top + within % height) * tiling.rows,
            within / height * tiling.columns};
  }

  /// Where a factor is stored, from depth `k` on, for the tile at a spot.
  Spot corner_of(Role role, const Spot& at, const Var<usize>& k) const {
    const Tensor<const T>& factor = role == Role::a ? a : b;
    const Var<usize>& outer = role == Role::a ? at.row : at.column;
    const bool has_depth_last = (role == Role::a ? a_form : b_form).has_depth_last;
    return {repeated(factor, 0, at.outer), repeated(factor, 1, at.inner), has_depth_last ? outer : k,
            has_depth_last ? k : outer};
  }

  /// The stages of a factor in shared memory, as it is stored.
  SharedTile<T> stages_of(Role role) const {
    const u32 outer = role == Role::a ? tiling.rows : tiling.columns;
    if ((role == Role::a ? a_form : b_form).has_depth_last) return {outer, tiling.depth, tiling.stages};
    return {tiling.depth, outer, tiling.stages};
  }

  /// Such a tile as it is multiplied: `a` m by k, and `b` k by n.
  SharedTile<T> upright(Role role, const SharedTile<T>& stored) const {
    return (role == Role::a ? a_form.has_depth_last : !b_form.has_depth_last) ? stored : stored.transpose();
  }

  /// The output's element for a sum. The spot may lie outside the matrix.
  Var<Out> finish(const Spot& at, const Var<f32>& sum) const {
    if (!is_epilogue_checked_) return epilogue_(at, sum);
    return select(
        is_inside(at), [&] { return epilogue_(at, sum); }, 0);
  }

  /// Writes consecutive columns, as far as they lie in the matrix.
  void store(const Spot& first, const Lanes<f32>& sums) const {
    const auto width = static_cast<u32>(least(store_width_, sums.size()));
    for (u32 k = 0; k < sums.size(); k += width) {
      const Spot at = moved(first, 0, k);
      if_(is_inside(at), [&] {
        const auto result = [&](u32 lane) { return epilogue_(moved(at, 0, lane), sums[k + lane]); };
        const auto offset = offset_in(out, at);
        const Slice<Out> place = out.slice(offset, offset + width);
        if (width == 1) place[0] = result(0);
        if (width == 2) reinterpret<Vector<Out, 2>>(place)[0] = Vector<Out, 2>{result(0), result(1)};
        if (width == 4)
          reinterpret<Vector<Out, 4>>(place)[0] = Vector<Out, 4>{result(0), result(1), result(2), result(3)};
      });
    }
  }

  /// A unit's elements come in pairs of columns, and four units have 8 columns of a row.
  void store(const Spot& corner, const Fragment<Role::sum, f32>& sums) const {
    for (u32 k = 0; k < sums.size(); k += 2) {
      if (sizeof(Out) == 4 || store_width_ < 4) {
        store(moved(corner, sums.row(k), sums.column(k)), {sums[k], sums[k + 1]});
      } else if (k % 8 < 4) {
        // That would be half a sector. So neighbours trade: one takes both pairs here, the other those 8 columns on.
        const auto is_odd = unit_pos() % 2 == 1;
        const auto got = [&](u32 i) { return plane_shuffle_xor(select(is_odd, sums[i], sums[i + 4]), 1); };
        const Var<f32> first = got(k), second = got(k + 1);
        store(moved(corner, sums.row(k), sums.column(k) + select(is_odd, 6u, 0u)),
              {select(is_odd, first, sums[k]), select(is_odd, second, sums[k + 1]), select(is_odd, sums[k + 4], first),
               select(is_odd, sums[k + 5], second)});
      }
    }
  }

  static Spot moved(const Spot& at, const Var<u32>& rows, const Var<u32>& columns) {
    return {at.outer, at.inner, at.row + rows, at.column + columns};
  }

  template <class U>
  static Var<usize> offset_in(const Tensor<U>& tensor, const Spot& at) {
    return at.outer * tensor.stride(0) + at.inner * tensor.stride(1) + at.row * tensor.stride(row_axis) +
           at.column * tensor.stride(column_axis);
  }

 private:
  Var<usize> down() const { return (out.shape(row_axis) + (tiling.rows - 1)) / tiling.rows; }
  Var<usize> across() const { return (out.shape(column_axis) + (tiling.columns - 1)) / tiling.columns; }
  Var<bool> is_inside(const Spot& at) const {
    return (at.row < out.shape(row_axis)) & (at.column < out.shape(column_axis));
  }

  /// A bias is read without a condition, so that the rows which share an element of it share the load.
  template <class U>
  Var<U> element(const Tensor<const U>& extra, ExtraForm form, const Spot& at) const {
    const Var<usize> zero;
    const Spot own{repeated(extra, 0, at.outer), repeated(extra, 1, at.inner),
                   form.has_rows ? repeated(extra, row_axis, at.row) : zero,
                   form.has_columns ? repeated(extra, column_axis, at.column) : zero};
    const Var<usize> offset = offset_in(extra, own);
    if (!form.has_rows || !form.has_columns) return extra[offset];
    return select(is_inside(at), extra[offset], 0);
  }

  u32 store_width_;
  bool is_epilogue_checked_;
  std::function<Var<Out>(const Spot&, const Var<f32>&)> epilogue_;
};

}  // namespace cube::ops::detail
