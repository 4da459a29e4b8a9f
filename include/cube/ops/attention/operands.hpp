// What the attention kernels share: their tensors as one cube sees them, and which keys a query may see.
#pragma once

#include <cube/ops/attention/softmax.hpp>
#include <cube/ops/common/access.hpp>
#include <optional>
#include <type_traits>
#include <utility>

namespace cube::ops::detail {

/// One sequence of the batch.
struct Sequence {
  Var<usize> number;  ///< in the row-major order of the batch axes
  int batch_axes;

  template <class T>
  Var<usize> offset_in(const Tensor<T>& tensor) const {
    return batch_axes == 0 ? Var<usize>() : offset_of(tensor, number, 0, batch_axes);
  }
};

/// The axes of a tensor that follow those of the batch, for one sequence: heads, rows and columns.
template <class T>
class Heads {
 public:
  Heads(Tensor<T> tensor, const Sequence& sequence)
      : tensor_(std::move(tensor)), axis_(sequence.batch_axes), first_(sequence.offset_in(tensor_)) {}

  Var<usize> rows() const { return tensor_.shape(axis_ + 1); }

  /// The offset of a row, which the functions below take as `row`.
  Var<usize> row(const Var<usize>& head, const Var<usize>& number) const {
    return first_ + head * tensor_.stride(axis_) + number * tensor_.stride(axis_ + 1);
  }

  Var<f32> read(const Var<usize>& row, const Var<usize>& column) const { return cast<f32>(element(row, column)); }
  void write(const Var<usize>& row, const Var<usize>& column, const Var<f32>& value) const {
    tensor_[offset(row, column)] = cast<T>(value);
  }
  Var<std::remove_const_t<T>> element(const Var<usize>& row, const Var<usize>& column) const {
    return tensor_[offset(row, column)];
  }

  /// The memory of an aligned vector of `width` elements.
  template <int width>
  auto vector(const Var<usize>& row, const Var<usize>& column) const {
    return reinterpret<Vector<std::remove_const_t<T>, width>>(tensor_.slice(row + column, row + column + width));
  }

 private:
  Var<usize> offset(const Var<usize>& row, const Var<usize>& column) const {
    return row + column * tensor_.stride(axis_ + 2);
  }

  Tensor<T> tensor_;
  int axis_;
  Var<usize> first_;
};

/// One query of one head.
struct QueryRow {
  Var<usize> head, query;
};

/// The element of a tensor of [batch..., heads, queries].
template <class T>
auto element_for(const Tensor<T>& tensor, const Sequence& sequence, const QueryRow& row) {
  const int axis = sequence.batch_axes;
  return tensor[sequence.offset_in(tensor) + row.head * tensor.stride(axis) + row.query * tensor.stride(axis + 1)];
}

/// Which keys the queries of one sequence see.
class Visibility {
 public:
  Visibility(const AttentionPlan& plan, const Sequence& sequence, const Var<usize>& queries, const Var<usize>& keys,
             const Var<bool>& is_causal, const Tensor<const u8>& mask,
             const std::optional<Tensor<const u32>>& positions = {})
      : queries(queries), keys(keys), is_causal_(is_causal), sequence_(sequence) {
    if (plan.has_mask) mask_.emplace(mask, sequence);
    if (plan.has_positions) positions_.emplace(positions.value());
  }

  /// The query sees no key from this one on.
  Var<usize> key_limit(const Var<usize>& query) const {
    Var<usize> limit = keys - select(is_causal_, min(queries - 1 - query, keys), 0);
    if (positions_) limit = select(position(query) < limit, position(query) + 1, limit);
    return limit;
  }

  /// No query before this one sees the key.
  Var<usize> first_query(const Var<usize>& key) const {
    return select(is_causal_, queries - min(keys - key, queries), 0);
  }

  Var<bool> is_unmasked(const QueryRow& row, const Var<usize>& key) const {
    if (!mask_) return true;
    return mask_->element(mask_->row(row.head, row.query), key) != 0;
  }

  /// Without positions it is 0.
  Var<usize> position(const Var<usize>& query) const {
    if (!positions_) return 0;
    return (*positions_)[sequence_.offset_in(*positions_) + query * positions_->stride(sequence_.batch_axes)];
  }

  /// Reports a position past the last key. Kernels call it last, since a unit that might have exited would slow down
  /// the plane operations after it.
  void check_position(const Var<usize>& position) const {
    if (!positions_) return;
    check_bounds(
        position, keys,
        "ops::attention: position {} is past the last of the {size} keys. Give k and v a row for each position");
  }

  const Var<usize> queries, keys;

 private:
  Var<bool> is_causal_;
  Sequence sequence_;
  std::optional<Heads<const u8>> mask_;
  std::optional<Tensor<const u32>> positions_;  // [batch..., queries]
};

/// In the unit-level kernels, a cube works on one KV head of one sequence.
template <class Q, class KV, class Out>
struct AttentionOperands {
  const AttentionPlan& plan;
  Sequence sequence;
  Heads<const Q> q;
  Heads<const KV> k, v;
  Heads<Out> out;
  Tensor<f32> log_sum_exp;
  Visibility visibility;
  Var<f32> scale;    ///< times log2(e), since the softmax uses exp2
  Var<usize> group;  ///< the heads that share a KV head
  Var<usize> kv_head;
  Var<usize> task;  ///< the cube's number among those of its KV head

  void write_log_sum_exp(const QueryRow& row, const Var<f32>& maximum, const Var<f32>& total_weight) const {
    element_for(log_sum_exp, sequence, row) = log_sum_exp_of(maximum, total_weight);
  }
};

}  // namespace cube::ops::detail
