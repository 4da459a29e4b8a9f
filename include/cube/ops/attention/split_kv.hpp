// Split-KV decoding: how a query's keys are divided among cubes, and how their results are combined.
//
// Each cube leaves its partial sums in scratch memory and increments a counter. The last to finish adds all parts in
// the order of the keys, so one launch is enough, and timing does not change the bits.
#pragma once

#include <algorithm>
#include <cube/ops/attention/operands.hpp>
#include <cube/ops/attention/softmax.hpp>
#include <utility>

namespace cube::ops::detail {

/// A softmax over some of the keys, for one element of the output.
struct PartialSum {
  Var<f32> sum, maximum = no_maximum, total_weight;
};

/// Memory that holds partial sums as [part][head][plan.partial_size()].
class PartialSums {
 public:
  PartialSums(const AttentionPlan& plan, const Slice<f32>& memory, const Var<usize>& first_part)
      : memory(memory), plan_(plan), first_part_(first_part) {}

  Var<usize> offset(const Var<usize>& part, const Var<u32>& head) const {
    return ((first_part_ + part) * plan_.decoded_heads + head) * plan_.partial_size();
  }

  void write_weights(const Var<usize>& offset, const Var<f32>& maximum, const Var<f32>& total_weight) const {
    memory[offset + plan_.head_size] = maximum;
    memory[offset + plan_.head_size + 1] = total_weight;
  }

  /// Combines the first `parts` with the whole cube, and calls `use(head, column, sum)` for each element.
  template <class Use>
  void combine(const Var<usize>& parts, const Use& use) const {
    const u32 d = plan_.head_size, lanes = std::min(cube_dim(), plane_dim());
    const u32 strips = divide_up(d, lanes);
    for (auto strip : range(plane_pos(), plan_.decoded_heads * strips, cube_dim() / lanes)) {
      const Var<u32> head = strip / strips, column = strip % strips * lanes + unit_pos_plane();
      if_(d % lanes == 0 || column < d, [&] {
        PartialSum all;
        for (auto part : range(parts).unroll(8)) all.maximum = fast_max(all.maximum, memory[offset(part, head) + d]);
        for (auto part : range(parts).unroll(8)) {
          const Var<usize> at = offset(part, head);
          const Var<f32> factor = softmax_weight(plan_, memory[at + d] - all.maximum);
          all.sum += factor * memory[at + column];
          all.total_weight += factor * memory[at + d + 1];
        }
        use(head, column, all);
      });
    }
  }

  const Slice<f32> memory;

 private:
  const AttentionPlan& plan_;
  Var<usize> first_part_;
};

/// A cube's work in decoding: a few heads of one query, and the keys from `begin` up to `end`.
template <class Operands>
class KeySplit {
 public:
  /// The launch has enough parts for the whole KV cache. Cubes whose part lies past the keys that the query sees exit
  /// here.
  KeySplit(const Operands& in, const Var<usize>& launched_parts, const Array<f32>& scratch, const Array<u32>& arrivals)
      : part(in.task % launched_parts),
        partials(in.plan, scratch, cube_pos() - part),
        in_(in),
        arrivals_(arrivals),
        counter_(cube_pos() / launched_parts) {
    const Var<usize> rest = in.task / launched_parts;
    query_ = rest % in.q.rows();
    first_head_ = rest / in.q.rows() * in.plan.decoded_heads;

    const u32 granule = in.plan.part_granule();
    const Var<usize> limit = in.visibility.key_limit(query_), last_granule = (max(limit, 1) - 1) / granule;
    const Var<usize> granules = last_granule / launched_parts + 1;
    parts_ = last_granule / granules + 1;
    exit_if(part >= parts_);
    begin = part * granules * granule;
    end = min(begin + granules * granule, limit);
  }

  /// Past the last head of the group, it gives that one again.
  QueryRow row(const Var<u32>& head) const {
    return {in_.kv_head * in_.group + min(first_head_ + head, in_.group - 1), query_};
  }

  /// All units must call it, once they have written this part's sums. The last cube to arrive writes the output.
  void finish() const {
    const SharedMemory<u32> arrived_before(1);
    sync_cube();
    if_(parts_ > 1, [&] {
      if_(unit_pos() == 0, [&] { arrived_before[0] = atomic_add(arrivals_[counter_], 1, Order::acq_rel); });
      sync_cube();
      exit_if(arrived_before[0] + 1 < parts_);
    });
    partials.combine(parts_, [&](const Var<u32>& head, const Var<u32>& column, const PartialSum& all) {
      if_(first_head_ + head < in_.group, [&] {
        const Var<f32> total = softmax_denominator(all.total_weight, all.maximum);
        in_.out.write(in_.out.row(row(head).head, query_), column, weighted_mean(all.sum, total));
        if (in_.plan.has_log_sum_exp) if_(column == 0, [&] { in_.write_log_sum_exp(row(head), all.maximum, total); });
      });
    });
    in_.visibility.check_position(in_.visibility.position(query_));
  }

  const Var<usize> part;
  const PartialSums partials;
  Var<usize> begin, end;

 private:
  const Operands& in_;
  Array<u32> arrivals_;
  Var<usize> counter_, query_, first_head_, parts_;
};

}  // namespace cube::ops::detail
