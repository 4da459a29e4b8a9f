// Records plane operations, in terms of ballots and shuffles.
//
// Most are recorded twice, under a test of the active mask: once for a full plane, and once for any set of active
// units. The passes remove the test where they know the mask. Every device runs these same steps, so floats are
// combined in the same order on all devices with the same plane size.
#pragma once

#include <cube/lang/record/control.hpp>
#include <cube/lang/topology.hpp>
#include <cube/support/function_ref.hpp>

namespace cube::detail::record {

/// An associative function of two values.
using Combiner = FunctionRef<ir::Value(ir::Value, ir::Value)>;

/// `then()` where the condition holds, and `otherwise()` elsewhere. Each runs only where it is chosen.
template <class Then, class Otherwise>
ir::Value either(ir::Value condition, ir::Type type, const Then& then, const Otherwise& otherwise) {
  return choose(condition, {type.scalar, false, type.width}, Body<ir::Value>(then), Body<ir::Value>(otherwise),
                ir::Branch::plain);
}

/// Records operations over the units of a plane that are active at one point of the kernel.
class Plane {
 public:
  explicit Plane(SourceLocation at)
      : trace_(Trace::current(at)),
        size_(trace_.function().plane_dim()),
        mask_(trace_.value(Op::plane_mask, trace_.function().mask_type())),
        lane_(op(Op::rem, linear_position(Op::unit_index), u32_constant(size_))) {}

  ir::Value ballot(ir::Value condition) const { return op(Op::ballot, mask_, condition); }
  ir::Value is_first() const { return op(Op::equal, lane_, trace_.value(Op::countr_zero, {mask_})); }
  ir::Value is_last() const { return op(Op::equal, lane_, highest_bit(mask_)); }

  /// `source` has any integer type, and is taken modulo the plane's size. The unit that it names may be inactive.
  ir::Value read(ir::Shuffle kind, ir::Value x, ir::Value source) const {
    return shuffle(kind, x, trace_.cast(source, Scalar::u32), /*has_named_source=*/true);
  }

  /// Reads from the unit `distance` positions up or down. A unit gets its own value if that one is not active.
  ir::Value shift(ir::Shuffle kind, ir::Value x, ir::Value distance) const {
    const ir::Value wide = saturate(distance, Scalar::u32);
    const ir::Value steps = select(op(Op::less, wide, u32_constant(size_)), wide, u32_constant(0));
    return full_or_partial(
        x, [&] { return shuffle(kind, x, steps); },
        [&] {
          const ir::Value source = op(kind == ir::Shuffle::up ? Op::sub : Op::add, lane_, steps);
          const ir::Value is_active =
              op(Op::not_equal, op(Op::bit_and, op(Op::shr, mask_, source), mask_of(1)), mask_of(0));
          return shuffle(ir::Shuffle::index, x, select(is_active, source, lane_));
        });
  }

  /// A full plane uses a butterfly, for which `combine` must be commutative too. If a product is fused into `combine`,
  /// it may round its two operands differently. So unless it `is_symmetric`, all units take the result of unit 0.
  ir::Value reduce(ir::Value x, Combiner combine, bool is_symmetric = false) const {
    const bool may_differ = !is_symmetric && trace_.signature().options.fuse && is_float(trace_.type(x).scalar);
    const auto butterfly = [&] {
      ir::Value total = x;
      for (u32 distance = size_ / 2; distance > 0; distance /= 2) {
        total = combine(total, shuffle(ir::Shuffle::bit_xor, total, u32_constant(distance)));
      }
      return may_differ ? shuffle(ir::Shuffle::index, total, u32_constant(0)) : total;
    };
    return full_or_partial(x, butterfly,
                           [&] { return shuffle(ir::Shuffle::index, sparse_scan(x, combine), highest_bit(mask_)); });
  }

  ir::Value reduce(ir::Value x, Op with) const {
    const ir::Type type = trace_.type(x);
    const bool has_instruction = capabilities().has_plane_reduce && type.is_index() && type.bytes() <= 4;
    using ir::Update;
    for (const Update update :
         {Update::add, Update::min, Update::max, Update::bit_and, Update::bit_or, Update::bit_xor}) {
      if (!has_instruction || op_of(update) != with) continue;
      const ir::Value word = trace_.cast(x, integer_type(is_signed(type.scalar), 4));
      return trace_.cast(trace_.value(Op::plane_reduce, {mask_, word}, ir::ReduceAttributes{.update = update}),
                         type.scalar);
    }
    // If the additions could fuse, each unit of plane_sum(x * y) would add its own product unrounded, and the units
    // would get different sums.
    const ir::Attributes rounding = with == Op::add ? ir::RoundingAttributes{.is_unfused = true} : ir::Attributes();
    const auto combine = [&](ir::Value a, ir::Value b) { return trace_.value(with, {a, b}, rounding); };
    return reduce(x, combine, true);
  }

  /// For each unit, combines the values of the active units up to and including it, in their order.
  ir::Value inclusive_scan(ir::Value x, Combiner combine) const {
    const auto dense = [&] {
      ir::Value total = x;
      for (u32 distance = 1; distance < size_; distance *= 2) {
        const ir::Value before = shuffle(ir::Shuffle::up, total, u32_constant(distance));
        total = combine_if(op(Op::less_equal, u32_constant(distance), lane_), before, total, combine);
      }
      return total;
    };
    return full_or_partial(x, dense, [&] { return sparse_scan(x, combine); });
  }

  /// The value of the previous active unit. The first gets `initial`, or else zero.
  ir::Value previous(ir::Value x, ir::Value initial = {}) const {
    const ir::Value source = previous_active_unit();
    const ir::Value has_source = op(Op::less, source, u32_constant(size_));
    return select(has_source, shuffle(ir::Shuffle::index, x, select(has_source, source, lane_)),
                  initial ? initial : trace_.zero(trace_.type(x)));
  }

 private:
  ir::Value op(Op which, ir::Value a, ir::Value b) const { return trace_.value(which, {a, b}); }
  ir::Value mask_of(u64 bits) const { return trace_.constant(trace_.type(mask_), bits); }
  ir::Value shuffle(ir::Shuffle kind, ir::Value x, ir::Value source, bool has_named_source = false) const {
    return trace_.value(Op::shuffle, {mask_, x, source},
                        ir::ShuffleAttributes{.kind = kind, .has_named_source = has_named_source});
  }
  ir::Value select(ir::Value condition, ir::Value a, ir::Value b) const {
    return trace_.value(Op::select, {trace_.broadcast(condition, trace_.type(a).width), a, b});
  }

  /// The highest set bit of a mask. For an empty mask it wraps to the largest u32.
  ir::Value highest_bit(ir::Value mask) const {
    return op(Op::sub, u32_constant(bits_of(trace_.type(mask).scalar) - 1), trace_.value(Op::countl_zero, {mask}));
  }
  ir::Value previous_active_unit() const {
    return highest_bit(op(Op::bit_and, mask_, op(Op::sub, op(Op::shl, mask_of(1), lane_), mask_of(1))));
  }

  template <class Full, class Partial>
  ir::Value full_or_partial(ir::Value like, const Full& full, const Partial& partial) const {
    return either(op(Op::equal, mask_, mask_of(trace_.function().full_mask())), trace_.type(like), full, partial);
  }

  /// Branches around `combine`, so that the user's function is never called on a value from an inactive unit.
  ir::Value combine_if(ir::Value condition, ir::Value before, ir::Value own, Combiner combine) const {
    return either(
        condition, trace_.type(own), [&] { return combine(before, own); }, [&] { return own; });
  }

  /// A scan over any set of active units, by pointer jumping: each unit starts with the position of its active
  /// predecessor, and at each step takes over that unit's pointer, which doubles the distance.
  ir::Value sparse_scan(ir::Value total, Combiner combine) const {
    ir::Value source = previous_active_unit();
    for (u32 distance = 1; distance < size_; distance *= 2) {
      const ir::Value has_source = op(Op::less, source, u32_constant(size_)), from = select(has_source, source, lane_);
      const ir::Value before = shuffle(ir::Shuffle::index, total, from);
      if (2 * distance < size_) source = shuffle(ir::Shuffle::index, source, from);
      total = combine_if(has_source, before, total, combine);
    }
    return total;
  }

  Trace& trace_;
  u32 size_;
  ir::Value mask_, lane_;
};

}  // namespace cube::detail::record
