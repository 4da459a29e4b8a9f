// Matrix products on the tensor cores: synchronously by one plane (mma), or asynchronously by a group of four (wgmma).
#pragma once

#include <cube/lang/tensor_cores/fragment.hpp>
#include <type_traits>
#include <vector>

namespace cube {
namespace proxy {
/// The fragment in which products of `T` are accumulated.
template <class T>
using Accumulator = Fragment<Role::sum, std::conditional_t<std::is_integral_v<T>, i32, f32>>;

}  // namespace proxy

namespace detail::record {

inline void expect_product(ir::Position a, ir::Position b, const FragmentState& sum, u32 planes) {
  if (a.column == b.row && a.row == sum.rows * planes && b.column == sum.columns) return;
  Trace::current().fail({"a matrix of ", a.row, " by ", a.column, " times one of ", b.row, " by ", b.column,
                         " cannot be added to one of ", sum.rows * planes, " by ", sum.columns,
                         planes == 1 ? "" : ", which is the fragments of four planes",
                         ". Give them the shapes m by k, k by n and m by n"});
}

inline void multiply_add(Scalar type, const FragmentState& a, const FragmentState& b, const FragmentState& sum) {
  Trace& trace = Trace::current();
  const auto has_type = [&](const Capabilities& each) { return each.mma_types.contains(type); };
  require(has_type, text({"multiply_add on ", name_of(type)}), "has_mma<T>()");
  expect_product({a.rows, a.columns}, {b.rows, b.columns}, sum, 1);
  const ir::LaneTable &left = ir::lane_table(Role::a, type), &right = ir::lane_table(Role::b, type);
  for (u32 k = 0; k < a.columns; k += left.columns) {
    for (u32 i = 0; i < sum.rows; i += left.rows) {
      for (u32 j = 0; j < sum.columns; j += right.columns) {
        const ir::Value block = sum.block(i, j);
        LValue{to_handle(block)}.write(trace.value(Op::mma, {a.block(i, k), b.block(k, j), block}));
      }
    }
  }
}

inline ir::SharedOperand shared_operand(const SharedTileState& tile, Role role) {
  const bool is_k_major = tile.is_transposed == (role == Role::b);
  const char* const name = role == Role::a ? "a" : "b";
  if (!is_k_major && bytes_of(tile.scalar) != 2) {
    Trace::current().fail({"only 16-bit operands can be stored either way round, and ", name, " is of ",
                           name_of(tile.scalar), ". Store a as m by k, and b as n by k, and pass b.transpose()"});
  }
  if (!is_k_major && !tile.has_whole_panels()) {
    Trace::current().fail({name, ", of ", tile.shape_text(), ", is stored with k across its rows, so it must fill the ",
                           tile.swizzle, "-byte panels of its tile. Take a wider part, or a tile of its own"});
  }
  return {static_cast<u16>(tile.panel_bytes / tile.swizzle), static_cast<u8>(tile.swizzle), is_k_major};
}

/// Exactly one of `a_tile` and `a_fragment` is given.
inline void multiply_add_async(const SharedTileState* a_tile, const FragmentState* a_fragment, const SharedTileState& b,
                               const FragmentState& sum, SourceLocation at, bool overwrites = false) {
  constexpr u32 max_columns = 256;
  const char* const what = overwrites ? "multiply_async" : "multiply_add_async";
  require_groups(what, at);
  Trace& trace = Trace::current();
  const u32 planes = ir::group_units / plane_dim();
  const u32 step = capabilities().mma_depth_bytes / bytes_of(b.scalar), depth = b.shape().row;
  expect_product(a_fragment != nullptr ? ir::Position{a_fragment->rows * planes, a_fragment->columns} : a_tile->shape(),
                 b.shape(), sum, planes);
  const u32 column_step = is_float(b.scalar) || sum.columns == 8 ? 8 : 16;
  if (sum.rows * planes != ir::group_rows || sum.columns > max_columns || sum.columns % column_step != 0 ||
      depth % step != 0) {
    trace.fail({what, " cannot compute ", sum.rows * planes, " by ", sum.columns, " sums of ", depth,
                " products. It takes 64 rows, up to 256 columns in steps of ", column_step, ", and a multiple of ",
                step, " products. Cut the tiles with part()"});
  }
  std::vector<ir::Value> operands{sum.array(), b.origin(),
                                  a_fragment != nullptr ? a_fragment->array() : a_tile->origin()};
  ir::GroupMmaAttributes multiply{.b = shared_operand(b, Role::b),
                                  .columns = sum.columns,
                                  .steps = static_cast<u16>(depth / step),
                                  .overwrites = overwrites};
  if (a_fragment == nullptr) multiply.a = shared_operand(*a_tile, Role::a);
  for (u32 k = 0; a_fragment != nullptr && k < depth; k += step) operands.push_back(a_fragment->block(0, k));
  trace.add(a_fragment != nullptr ? Op::group_mma_rs : Op::group_mma, operands, multiply);
  trace.note_write();
}

}  // namespace detail::record

/// `sum += a * b`, by all units of a plane together. The last 13 bits of an f32 operand are ignored: that is tf32.
template <concepts::MmaOperand T>
void multiply_add(const Fragment<Role::a, T>& a, const Fragment<Role::b, T>& b, proxy::Accumulator<T>& sum,
                  SourceLocation at = SourceLocation::here()) {
  using detail::Access;
  detail::Trace::current(at);
  detail::record::multiply_add(detail::scalar_of<T>(), Access::state(a), Access::state(b), Access::state(sum));
}

/// Begins `sum += a * b` for 64 rows, by the 128 units of a group together. Each of its planes has 16 of the rows in
/// its `sum`. Until it is waited for, `sum` may only be passed to more of these, and the tiles may only be read.
template <concepts::MmaOperand T>
void multiply_add_async(const SharedTile<T>& a, const SharedTile<T>& b, proxy::Accumulator<T>& sum,
                        SourceLocation at = SourceLocation::here()) {
  using detail::Access;
  detail::record::multiply_add_async(&Access::state(a), nullptr, Access::state(b), Access::state(sum), at);
}

/// The same, where each plane has its 16 rows of `a` in a fragment. Until the wait, that too may only be read.
template <concepts::MmaOperand T>
void multiply_add_async(const Fragment<Role::a, T>& a, const SharedTile<T>& b, proxy::Accumulator<T>& sum,
                        SourceLocation at = SourceLocation::here()) {
  using detail::Access;
  detail::record::multiply_add_async(nullptr, &Access::state(a), Access::state(b), Access::state(sum), at);
}

/// As `multiply_add_async`, but begins `product = a * b`. As the first step along k, it saves zeroing the accumulator.
template <concepts::MmaOperand T>
void multiply_async(const SharedTile<T>& a, const SharedTile<T>& b, proxy::Accumulator<T>& product,
                    SourceLocation at = SourceLocation::here()) {
  using detail::Access;
  detail::record::multiply_add_async(&Access::state(a), nullptr, Access::state(b), Access::state(product), at, true);
}

template <concepts::MmaOperand T>
void multiply_async(const Fragment<Role::a, T>& a, const SharedTile<T>& b, proxy::Accumulator<T>& product,
                    SourceLocation at = SourceLocation::here()) {
  using detail::Access;
  detail::record::multiply_add_async(nullptr, &Access::state(a), Access::state(b), Access::state(product), at, true);
}

/// Waits until only the plane's latest `pending` calls of `multiply_add_async` may still run.
inline void wait_for_multiplies(proxy::Count pending = 0, SourceLocation at = SourceLocation::here()) {
  detail::record::require_groups("wait_for_multiplies", at);
  detail::record::wait(ir::Queue::multiplies, pending);
}

}  // namespace cube
