// What the attention kernels share: their tensors as one cube sees them, and which keys a query may see.
#pragma once

#include <cube/ops/attention/plan.hpp>
#include <cube/ops/common/access.hpp>
#include <type_traits>
#include <utility>

namespace cube::ops::detail {

/// The last three axes of a tensor, for one sequence of the batch: heads, rows and columns.
template <class T>
class Heads {
 public:
  Heads(Tensor<T> tensor, const Var<usize>& batch) : tensor_(std::move(tensor)), axis_(tensor_.rank() - 3) {
    if (axis_ > 0) first_ = offset_of(tensor_, batch, 0, axis_);
  }

  Var<usize> heads() const { return tensor_.shape(axis_); }
  Var<usize> rows() const { return tensor_.shape(axis_ + 1); }

  /// The offset of a row, which the functions below take as `row`.
  Var<usize> row(const Var<usize>& head, const Var<usize>& number) const {
    return first_ + head * tensor_.stride(axis_) + number * tensor_.stride(axis_ + 1);
  }

  Var<f32> read(const Var<usize>& row, const Var<usize>& column) const { return cast<f32>(element(row, column)); }
  void write(const Var<usize>& row, const Var<usize>& column, const Var<f32>& value) const {
    tensor_[offset(row, column)] = cast<T>(value);
  }
  /// The elements are an aligned vector.
  void write(const Var<usize>& row, const Var<usize>& column, const Vector<f32, 4>& values) const {
    vector<4>(row, column)[0] = cast<T>(values);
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

/// A cube works on one KV head of one sequence in the batch.
template <class Q, class KV, class Out>
struct AttentionOperands {
  const AttentionPlan& plan;
  Heads<const Q> q;
  Heads<const KV> k, v;
  Heads<Out> out;
  Heads<const u8> mask;
  Tensor<const u32> positions;  ///< [queries], or [batch..., queries]
  Var<usize> batch;
  Var<f32> scale;  ///< times log2(e), since the softmax uses exp2
  Var<bool> is_causal;
  Var<usize> group;  ///< the heads that share a KV head
  Var<usize> kv_head;
  Var<usize> task;  ///< the cube's number among those of its KV head

  /// The query sees no key from this one on.
  Var<usize> key_limit(const Var<usize>& query) const {
    const Var<usize> later_queries = q.rows() - 1 - query;
    Var<usize> limit = k.rows() - select(is_causal, min(later_queries, k.rows()), 0);
    if (plan.has_positions) limit = select(position(query) < limit, position(query) + 1, limit);
    return limit;
  }

  Var<bool> is_unmasked(const QueryRow& row, const Var<usize>& key) const {
    return mask.element(mask.row(row.head, row.query), key) != 0;
  }

  /// Reports a position past the last key. Kernels call it last, since a unit that might have exited would slow down
  /// the plane operations after it.
  void check_position(const Var<usize>& query) const {
    if (!plan.has_positions) return;
    check_bounds(
        Var(position(query)), k.rows(),
        "ops::attention: position {} is past the last of the {size} keys. Give k and v a row for each position");
  }

 private:
  Var<usize> position(const Var<usize>& query) const {
    const int last = positions.rank() - 1;
    Var<usize> offset = query * positions.stride(last);
    if (last > 0) offset += offset_of(positions, batch, 0, last);
    return positions[offset];
  }
};

/// The rows of a cube in prefill. The heads that share a KV head are neighbours in it, so they share the loads of k and
/// v. The tile then also spans few queries, so under a causal mask it computes little beyond the diagonal.
class QueryTile {
 public:
  template <class Operands>
  explicit QueryTile(const Operands& in) : group_(in.group), first_head_(in.kv_head * in.group) {
    const u32 height = in.plan.tile_rows();
    const Var<usize> all = in.q.rows() * in.group;
    // The last queries see the most keys, so their cubes start first.
    first_ = ((all - 1) / height - in.task) * height;
    count = cast<u32>(min(all - first_, height));
    const Var<usize> last_query = row(height).query;
    for (auto query : range(in.plan.has_positions ? row(0).query : last_query, last_query + 1))
      key_limit = max(key_limit, in.key_limit(query));
  }

  /// Past the last row, it gives that one again.
  QueryRow row(const Var<u32>& number) const {
    const Var<usize> index = first_ + min(number, count - 1);
    return {first_head_ + index % group_, index / group_};
  }

  Var<u32> count;
  Var<usize> key_limit;  ///< the largest among its queries

 private:
  Var<usize> group_, first_head_, first_;
};

}  // namespace cube::ops::detail
