// Records plane operations, in terms of ballots and shuffles.
//
// Each is recorded for a full plane and for any other, under a test of the mask. The passes remove the test where they
// know the mask. As every device runs the same steps, floats are combined in the same order on all of them.
#pragma once

#include <cube/lang/record/control.hpp>
#include <cube/lang/topology.hpp>

namespace cube::detail::record {

/// A reference to an associative function of two values.
class Combiner {
 public:
  template <class F>
  explicit Combiner(const F* function)
      : function_(function),
        call_([](const void* erased, ir::Value a, ir::Value b) { return (*static_cast<const F*>(erased))(a, b); }) {}

  ir::Value operator()(ir::Value a, ir::Value b) const { return call_(function_, a, b); }

 private:
  const void* function_;
  ir::Value (*call_)(const void*, ir::Value, ir::Value);
};

/// `then()` where the condition holds, else `otherwise()`; each runs only there.
template <class Then, class Otherwise>
ir::Value either(ir::Value condition, ir::Type type, const Then& then, const Otherwise& otherwise) {
  return choose(condition, {type.scalar, false, type.width}, Body<ir::Value>(&then), Body<ir::Value>(&otherwise),
                ir::Branch::plain);
}

/// The units of a plane that are at one point of the kernel.
class Plane {
 public:
  explicit Plane(SourceLocation at)
      : trace_(Trace::current(at)),
        size_(trace_.function().plane_dim()),
        mask_(trace_.value(Op::plane_mask, trace_.function().mask_type())),
        lane_(op(Op::rem, linear(Op::unit_index), count(size_))) {}

  ir::Value ballot(ir::Value condition) const { return op(Op::ballot, mask_, condition); }
  ir::Value is_first() const { return op(Op::equal, lane_, trace_.value(Op::countr_zero, {mask_})); }
  ir::Value is_last() const { return op(Op::equal, lane_, highest_of(mask_)); }

  /// `source` is any integer, and is taken modulo the plane's size. That unit may not be there.
  ir::Value read(ir::Shuffle kind, ir::Value x, ir::Value source) const {
    return shuffle(kind, x, trace_.cast(source, Scalar::u32), /*has_named_source=*/true);
  }

  /// From `distance` units up or down. A unit gets its own value if there is no unit there.
  ir::Value shift(ir::Shuffle kind, ir::Value x, ir::Value distance) const {
    const ir::Value wide = saturate(distance, Scalar::u32);
    const ir::Value steps = pick(op(Op::less, wide, count(size_)), wide, count(0));
    return by_fullness(
        x, [&] { return shuffle(kind, x, steps); },
        [&] {
          const ir::Value source = op(kind == ir::Shuffle::up ? Op::sub : Op::add, lane_, steps);
          const ir::Value is_there =
              op(Op::not_equal, op(Op::bit_and, op(Op::shr, mask_, source), mask_of(1)), mask_of(0));
          return shuffle(ir::Shuffle::index, x, pick(is_there, source, lane_));
        });
  }

  /// A full plane pairs its units off five times, for which `combine` must commute too. Fusing may round its two
  /// operands differently, so unless it `is_symmetric` all units take the first one's result.
  ir::Value reduce(ir::Value x, Combiner combine, bool is_symmetric = false) const {
    const bool may_differ = !is_symmetric && trace_.signature().options.fuse && is_float(trace_.type(x).scalar);
    const auto butterfly = [&] {
      ir::Value total = x;
      for (u32 distance = size_ / 2; distance > 0; distance /= 2) {
        total = combine(total, shuffle(ir::Shuffle::bit_xor, total, count(distance)));
      }
      return may_differ ? shuffle(ir::Shuffle::index, total, count(0)) : total;
    };
    return by_fullness(x, butterfly,
                       [&] { return shuffle(ir::Shuffle::index, sparse_scan(x, combine), highest_of(mask_)); });
  }

  ir::Value reduce(ir::Value x, Op with) const {
    const ir::Type type = trace_.type(x);
    const bool has_instruction =
        capabilities_of(trace_.signature().target).has_plane_reduce && type.is_index() && type.bytes() <= 4;
    using ir::Update;
    for (const Update update :
         {Update::add, Update::min, Update::max, Update::bit_and, Update::bit_or, Update::bit_xor}) {
      if (!has_instruction || op_of(update) != with) continue;
      const ir::Value word = trace_.cast(x, integer_type(is_signed(type.scalar), 4));
      return trace_.cast(trace_.value(Op::plane_reduce, {mask_, word}, ir::ReduceAttributes{.update = update}),
                         type.scalar);
    }
    // Otherwise each unit of plane_sum(x * y) would add its own product unrounded, and get a sum of its own.
    const ir::Attributes rounding = with == Op::add ? ir::RoundingAttributes{.is_unfused = true} : ir::Attributes();
    const auto combine = [&](ir::Value a, ir::Value b) { return trace_.value(with, {a, b}, rounding); };
    return reduce(x, Combiner(&combine), true);
  }

  /// Combines the values of the units up to and including each, in their order.
  ir::Value inclusive_scan(ir::Value x, Combiner combine) const {
    const auto dense = [&] {
      ir::Value total = x;
      for (u32 distance = 1; distance < size_; distance *= 2) {
        const ir::Value before = shuffle(ir::Shuffle::up, total, count(distance));
        total = extend(op(Op::less_equal, count(distance), lane_), before, total, combine);
      }
      return total;
    };
    return by_fullness(x, dense, [&] { return sparse_scan(x, combine); });
  }

  /// The value of the unit before each; the first gets zero.
  ir::Value previous(ir::Value x) const {
    const ir::Value source = unit_before();
    const ir::Value has_one = op(Op::less, source, count(size_));
    return pick(has_one, shuffle(ir::Shuffle::index, x, pick(has_one, source, lane_)), trace_.zero(trace_.type(x)));
  }

 private:
  ir::Value op(Op which, ir::Value a, ir::Value b) const { return trace_.value(which, {a, b}); }
  ir::Value mask_of(u64 bits) const { return trace_.constant(trace_.type(mask_), bits); }
  ir::Value shuffle(ir::Shuffle kind, ir::Value x, ir::Value source, bool has_named_source = false) const {
    return trace_.value(Op::shuffle, {mask_, x, source},
                        ir::ShuffleAttributes{.kind = kind, .has_named_source = has_named_source});
  }
  ir::Value pick(ir::Value condition, ir::Value a, ir::Value b) const {
    return trace_.value(Op::select, {trace_.broadcast(condition, trace_.type(a).width), a, b});
  }

  /// The highest unit of a mask; above all units if there is none.
  ir::Value highest_of(ir::Value mask) const {
    return op(Op::sub, count(bits_of(trace_.type(mask).scalar) - 1), trace_.value(Op::countl_zero, {mask}));
  }
  ir::Value unit_before() const {
    return highest_of(op(Op::bit_and, mask_, op(Op::sub, op(Op::shl, mask_of(1), lane_), mask_of(1))));
  }

  template <class Full, class Other>
  ir::Value by_fullness(ir::Value like, const Full& full, const Other& other) const {
    return either(op(Op::equal, mask_, mask_of(trace_.function().full_mask())), trace_.type(like), full, other);
  }

  /// The user's function sees only values that belong together.
  ir::Value extend(ir::Value condition, ir::Value before, ir::Value own, Combiner combine) const {
    return either(
        condition, trace_.type(own), [&] { return combine(before, own); }, [&] { return own; });
  }

  /// Each unit knows the one before it, and at each step learns the one that this one knew: twice as far back.
  ir::Value sparse_scan(ir::Value total, Combiner combine) const {
    ir::Value source = unit_before();
    for (u32 reach = 1; reach < size_; reach *= 2) {
      const ir::Value has_one = op(Op::less, source, count(size_)), from = pick(has_one, source, lane_);
      const ir::Value before = shuffle(ir::Shuffle::index, total, from);
      if (2 * reach < size_) source = shuffle(ir::Shuffle::index, source, from);
      total = extend(has_one, before, total, combine);
    }
    return total;
  }

  Trace& trace_;
  u32 size_;
  ir::Value mask_, lane_;
};

}  // namespace cube::detail::record
