// Brings the arguments of a matmul, whatever their ranks and strides, into the one form that its kernels take.
#pragma once

#include <cube/ops/map.hpp>
#include <cube/ops/matmul/launch.hpp>
#include <utility>
#include <vector>

namespace cube::ops::detail::gemm {

/// The shape of `a` times `b`.
inline Shape product_shape(const Shape& a, const Shape& b) {
  const auto refuse_both = [&](const char* why) {
    refuse("matmul", {"a has the shape ", list_text(a), " and b has ", list_text(b), ". ", why});
  };
  if (a.size() < 2 || b.size() < 2) refuse_both("Each needs a rank of 2 or more: write buffer.view({rows, columns})");
  if (a.back() != b[b.size() - 2]) refuse_both("The columns of a must be as many as the rows of b");
  const Shape left(a.begin(), a.end() - 2), right(b.begin(), b.end() - 2);
  Shape shape = common_shape({left, right});
  if (!broadcasts_to(left, shape) || !broadcasts_to(right, shape))
    refuse_both("Before the last two axes, their extents must be equal or 1");
  shape.push_back(a[a.size() - 2]);
  shape.push_back(b.back());
  return shape;
}

/// Where the matrices of one argument lie: along any number of axes at first, and in the end along two.
struct Stack {
  Layout batch, matrix;
  u64 skipped = 0;  ///< the elements before the first matrix

  /// `shape` is the output's. With `spreads`, the matrix is broadcast too.
  Stack(const Layout& given, Shape shape, bool spreads) {
    if (!spreads) shape.end()[-2] = given.shape.end()[-2], shape.back() = given.shape.back();
    const Layout whole = given.broadcast(shape);
    const u64 rank = whole.rank();
    matrix = whole.along({rank - 2, rank - 1});
    batch = whole.without(rank - 1).without(rank - 2);
  }

  void transpose() { matrix = matrix.along({1, 0}); }
  /// Whether its columns, and not its rows, are the better to walk along.
  bool is_column_major() const {
    if (matrix.shape[0] == 1 || matrix.shape[1] == 1) return matrix.strides[0] == 1 && matrix.shape[0] > 1;
    return matrix.strides[0] - 1 < matrix.strides[1] - 1;
  }

  /// Of rank 4. A batch axis that repeats gets the extent 1.
  template <class T>
  TensorView<T> over(const TensorView<T>& memory) const {
    Layout whole = batch.around(matrix);
    for (int axis = 0; axis < row_axis; ++axis) whole.shape[axis] = whole.strides[axis] == 0 ? 1 : whole.shape[axis];
    if (whole.shape.back() == 1) whole.strides.back() = 1;
    const Buffer<T> storage = storage_of(memory);
    return storage.slice(std::min<u64>(skipped, storage.size()), storage.size()).view(whole.shape, whole.strides);
  }
};

/// Joins the batch axes that all stacks walk as one, and leaves at least two.
inline void merge_batches(std::vector<Stack>& stacks) {
  std::vector<Layout*> batches(stacks.size());
  for (std::size_t k = 0; k < stacks.size(); ++k) batches[k] = &stacks[k].batch;
  merge_together(batches);
  for (Stack& stack : stacks) {
    while (stack.batch.rank() < row_axis) stack.batch.add_axis(1, 0);
  }
}

/// Where the matrices along the last batch axis all meet the same `b`, makes them further rows of one product. `b` is
/// then read once for them all. The stacks are `a`, `b`, the output and the epilogue's inputs.
inline void join_rows(std::vector<Stack>& stacks) {
  const u64 count = stacks[0].batch.shape.back(), rows = stacks[0].matrix.shape[0];
  const Stack* const b = &stacks[1];
  for (const Stack& stack : stacks) {
    const u64 stride = stack.batch.strides.back();
    if (&stack == b ? stride != 0 : rows != 1 && stride != rows * stack.matrix.strides[0]) return;
  }
  for (Stack& stack : stacks) {
    if (&stack != b && count != 1) {
      if (rows == 1) stack.matrix.strides[0] = stack.batch.strides.back();
      stack.matrix.shape[0] *= count;
    }
    stack.batch.shape.back() = 1, stack.batch.strides.back() = 0;
  }
}

/// The kernels want a thin output to have few rows, and any other to be written along its rows.
inline bool is_better_transposed(const Stack& out) {
  const u64 rows = out.matrix.shape[0], columns = out.matrix.shape[1];
  return std::min(rows, columns) <= thin_rows && rows != columns ? columns < rows : out.is_column_major();
}

/// Calls `use` for each place along the batch axes before the last two.
template <class Use>
void for_each_launch(const std::vector<Stack>& stacks, const Use& use) {
  if (stacks[0].batch.rank() == row_axis) return use(stacks);
  for (u64 i = 0; i < stacks[0].batch.shape[0]; ++i) {
    std::vector<Stack> fewer = stacks;
    for (Stack& stack : fewer) {
      stack.skipped += i * stack.batch.strides[0];
      stack.batch = stack.batch.without(0);
    }
    for_each_launch(fewer, use);
  }
}

template <class Choice, class A, class B, class Out, class... Extra>
void multiply_stacks(const DeviceOrStream& on, const Choice& choice, const Function<Out, f32, Extra...>& epilogue,
                     std::vector<Stack>& stacks, const TensorView<A>& a, const TensorView<B>& b,
                     const TensorView<Out>& out, const TensorView<Extra>&... extras) {
  const bool is_a_turned = stacks[0].is_column_major(), is_b_turned = stacks[1].is_column_major();
  if (is_a_turned) stacks[0].transpose();
  if (is_b_turned) stacks[1].transpose();
  for_each_launch(stacks, [&](const std::vector<Stack>& own) {
    [&]<std::size_t... k>(std::index_sequence<k...>) {
      const OutputForm<Out, Extra...> form{
          epilogue, {ExtraForm{own[3 + k].matrix.strides[0] != 0, own[3 + k].matrix.strides[1] != 0}...}};
      launch_matmul(on, choice, !is_a_turned, is_b_turned, form, own[0].over(a), own[1].over(b), own[2].over(out),
                    own[3 + k].over(extras)...);
    }
    (std::index_sequence_for<Extra...>());
  });
}

template <class Choice, class A, class B, class Out, class... Extra>
void multiply_views(const DeviceOrStream& on, const Choice& choice, const Function<Out, f32, Extra...>& epilogue,
                    const TensorView<A>& a, const TensorView<B>& b, const TensorView<Out>& out,
                    const TensorView<Extra>&... extras) {
  const Shape& shape = shape_of(out);
  std::vector<Stack> stacks{{Layout(a), shape, false},
                            {Layout(b), shape, false},
                            {Layout(out), shape, false},
                            {Layout(extras), shape, true}...};
  merge_batches(stacks);
  join_rows(stacks);
  if (!is_better_transposed(stacks[2])) return multiply_stacks(on, choice, epilogue, stacks, a, b, out, extras...);
  // The transposed output is the product of the transposed operands, swapped.
  for (Stack& stack : stacks) stack.transpose();
  std::swap(stacks[0], stacks[1]);
  multiply_stacks(on, choice, epilogue, stacks, b, a, out, extras...);
}

}  // namespace cube::ops::detail::gemm
