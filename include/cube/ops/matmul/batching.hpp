// Brings the arguments of a matmul, whatever their ranks and strides, into the form that its kernels take: two batch
// axes and then a matrix, with the contiguous axis last.
#pragma once

#include <algorithm>
#include <cube/ops/matmul/launch.hpp>
#include <utility>
#include <vector>

namespace cube::ops::detail::gemm {

/// The layout of one argument, split into its batch axes and its matrix.
struct BatchLayout {
  Layout batch, matrix;
  u64 offset = 0;  ///< of the first matrix

  /// The batch axes are broadcast to those of `shape`, the output's. For an input of the epilogue, so is the matrix.
  BatchLayout(const Layout& given, Shape shape, bool broadcasts_matrix) {
    if (!broadcasts_matrix) std::copy(given.shape.end() - 2, given.shape.end(), shape.end() - 2);
    const Layout whole = given.broadcast(shape);
    const u64 rank = whole.rank();
    matrix = whole.with_axes({rank - 2, rank - 1});
    batch = whole.without_axis(rank - 1).without_axis(rank - 2);
  }

  void transpose() { matrix = matrix.with_axes({1, 0}); }
  /// Whether it is better walked down its columns than along its rows.
  bool is_column_major() const {
    if (matrix.shape[0] == 1 || matrix.shape[1] == 1) return matrix.strides[0] == 1 && matrix.shape[0] > 1;
    return is_inner_stride(matrix.strides[0], matrix.strides[1]);
  }

  /// A view of rank 4, for which there must be two batch axes. One that is broadcast gets the extent 1.
  template <class T>
  TensorView<T> applied_to(const TensorView<T>& memory) const {
    Layout whole = batch.followed_by(matrix);
    for (int axis = 0; axis < batch_axes; ++axis) {
      if (whole.strides[axis] == 0) whole.shape[axis] = 1;
    }
    if (whole.shape.back() == 1) whole.strides.back() = 1;
    const Buffer<T> buffer = memory.buffer();
    return buffer.slice(std::min<u64>(offset, buffer.size()), buffer.size()).view(whole.shape, whole.strides);
  }
};

/// The layouts of `a`, `b`, the output and then the epilogue's inputs.
using BatchLayouts = std::vector<BatchLayout>;
inline constexpr std::size_t a_index = 0, b_index = 1, out_index = 2, first_extra_index = 3;

/// Merges the batch axes that are one run in all arguments, and pads them to at least two.
inline void coalesce_batches(BatchLayouts& layouts) {
  std::vector<Layout*> batches(layouts.size());
  std::ranges::transform(layouts, batches.begin(), [](BatchLayout& layout) { return &layout.batch; });
  Layout::coalesce_together(batches);
  for (Layout* const batch : batches) {
    while (batch->rank() < batch_axes) batch->add_axis(1, 0);
  }
}

/// If all matrices along the last batch axis are multiplied by the same `b`, this stacks them as the rows of one
/// product, so that `b` is read once for them all.
inline void fold_batch_into_rows(BatchLayouts& layouts) {
  const u64 count = layouts[a_index].batch.shape.back(), rows = layouts[a_index].matrix.shape[0];
  const BatchLayout* const b = &layouts[b_index];
  for (const BatchLayout& layout : layouts) {
    const u64 stride = layout.batch.strides.back();
    const bool can_fold = &layout == b ? stride == 0 : rows == 1 || stride == rows * layout.matrix.strides[0];
    if (!can_fold) return;
  }
  for (BatchLayout& layout : layouts) {
    if (&layout != b && count != 1) {
      if (rows == 1) layout.matrix.strides[0] = layout.batch.strides.back();
      layout.matrix.shape[0] *= count;
    }
    layout.batch.shape.back() = 1;
    layout.batch.strides.back() = 0;
  }
}

/// The kernels need a thin output to have few rows, and not few columns. Any other is best written along its rows.
inline bool is_better_transposed(const BatchLayout& out) {
  const u64 rows = out.matrix.shape[0], columns = out.matrix.shape[1];
  return std::min(rows, columns) <= thin_rows && rows != columns ? columns < rows : out.is_column_major();
}

/// A launch covers two batch axes. This calls `launch` for each coordinate along any others.
template <class Launcher>
void for_each_launch(const BatchLayouts& layouts, const Launcher& launch) {
  const Layout& batch = layouts[out_index].batch;
  if (batch.rank() == batch_axes) return launch(layouts);
  for (u64 i = 0; i < batch.shape[0]; ++i) {
    BatchLayouts inner = layouts;
    for (BatchLayout& layout : inner) {
      layout.offset += i * layout.batch.strides[0];
      layout.batch = layout.batch.without_axis(0);
    }
    for_each_launch(inner, launch);
  }
}

template <class Chooser, class A, class B, class Sum, class Out, class... Extra>
void launch_batches(const DeviceOrStream& on, const Chooser& choose, const EpilogueOf<Sum, Out, Extra...>& epilogue,
                    BatchLayouts& layouts, const TensorView<A>& a, const TensorView<B>& b, const TensorView<Out>& out,
                    const TensorView<Extra>&... extras) {
  const bool is_a_transposed = layouts[a_index].is_column_major(), is_b_transposed = layouts[b_index].is_column_major();
  if (is_a_transposed) layouts[a_index].transpose();
  if (is_b_transposed) layouts[b_index].transpose();
  std::vector<ExtraLayout> extra_layouts;
  for (std::size_t k = first_extra_index; k < layouts.size(); ++k)
    extra_layouts.push_back({layouts[k].matrix.strides[0] != 0, layouts[k].matrix.strides[1] != 0});
  const auto launch = [&]<std::size_t... k>(const BatchLayouts& own, std::index_sequence<k...>) {
    launch_matmul(on, choose, !is_a_transposed, is_b_transposed, epilogue, extra_layouts, own[a_index].applied_to(a),
                  own[b_index].applied_to(b), own[out_index].applied_to(out),
                  own[first_extra_index + k].applied_to(extras)...);
  };
  for_each_launch(layouts, [&](const BatchLayouts& own) { launch(own, std::index_sequence_for<Extra...>()); });
}

/// The shapes have been checked, the output is not empty, and only an input of the epilogue may be the output.
template <class Chooser, class A, class B, class Sum, class Out, class... Extra>
void multiply_batched(const DeviceOrStream& on, const Chooser& choose, const EpilogueOf<Sum, Out, Extra...>& epilogue,
                      const TensorView<A>& a, const TensorView<B>& b, const TensorView<Out>& out,
                      const TensorView<Extra>&... extras) {
  const Shape& shape = out.shape();
  BatchLayouts layouts{{Layout(a), shape, false},
                       {Layout(b), shape, false},
                       {Layout(out), shape, false},
                       {Layout(extras), shape, true}...};
  coalesce_batches(layouts);
  fold_batch_into_rows(layouts);
  if (!is_better_transposed(layouts[out_index]))
    return launch_batches(on, choose, epilogue, layouts, a, b, out, extras...);
  // The transposed output is the product of the transposed operands, swapped.
  for (BatchLayout& layout : layouts) layout.transpose();
  std::swap(layouts[a_index], layouts[b_index]);
  launch_batches(on, choose, epilogue, layouts, b, a, out, extras...);
}

}  // namespace cube::ops::detail::gemm
