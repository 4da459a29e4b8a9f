// The kernels behind softmax and the norms. Each finds a shift and a scale for a row, and applies them.
//
// A group of units keeps its row in registers, so memory is read once. A row too long for that is cut into parts, and
// takes three launches: one measures the parts, one joins their measures, and one reads the parts again to apply them.
// The rare row that plain sums get wrong is measured again, in norm_rescaling.hpp.
#pragma once

#include <algorithm>
#include <cube/ops/norm_rescaling.hpp>
#include <cube/ops/placement.hpp>
#include <cube/ops/rows.hpp>
#include <limits>
#include <vector>

namespace cube::ops::detail {

enum class Norm : u8 { softmax, layer, rms };
enum class Stage : u8 { whole, whole_in_loops, measure, apply };

struct NormPlan {
  Norm norm = Norm::softmax;
  Stage stage = Stage::whole;
  u32 group = 1;    ///< the units that share a row, or a part of one
  u32 vectors = 1;  ///< that each holds
  bool is_ragged = false;
  bool has_weight = false, has_bias = false;
  bool has_vector_weights = false;

  bool operator==(const NormPlan&) const = default;
};

/// Of some elements: their maximum, their mean or zero; and the sum of exp(x - shift) or of (x - shift)^2.
template <class Acc>
struct Measure {
  Var<Acc> shift, spread, count;
  static constexpr u32 size = 3;

  Var<Acc> scale(Norm norm, const Var<Acc>& epsilon) const {
    return norm == Norm::softmax ? Var<Acc>(1 / spread) : Var<Acc>(rsqrt(spread / count + epsilon));
  }
};

/// A unit's share of a row, in registers.
template <class Acc>
class HeldRow {
 public:
  HeldRow(const NormPlan& plan, const RowPart& part) : plan_(plan), pieces_(part.vectors(part.first(), plan.vectors)) {
    for (const Piece& ends : part.head_and_tail()) pieces_.push_back(ends);
  }

  template <class In>
  void read(const Tensor<const In>& in, const Var<usize>& start) {
    std::vector<Lanes<In>> loaded;
    for (const Piece& piece : pieces_)
      loaded.push_back(load(in, start + piece.position * in.stride(in.rank() - 1), piece.width, piece.is_wanted));
    for (const Lanes<In>& lanes : loaded) values_.push_back(converted<Acc>(lanes));
  }

  /// It also shifts the values.
  Measure<Acc> measure(const Var<Acc>& count) {
    Var<Acc> shift;
    // A finite start keeps a part that is all minus infinity from spoiling its row.
    if (plan_.norm == Norm::softmax) shift = fold(maximum<Acc>(), std::numeric_limits<Acc>::lowest(), false);
    if (plan_.norm == Norm::layer) shift = fold(addition<Acc>(), 0, false) / cube::max(count, 1);
    shift_by(shift);
    return {shift, fold(addition<Acc>(), 0, plan_.norm != Norm::softmax), count};
  }

  void shift_by(const Var<Acc>& shift) {
    for (std::size_t i = 0; i < pieces_.size(); ++i) {
      // Zeros that stand for nothing must not overflow.
      const Var<Acc> by = select(pieces_[i].is_wanted, shift, 0);
      for (Var<Acc>& x : values_[i]) {
        if (plan_.norm != Norm::rms) x -= by;
        if (plan_.norm == Norm::softmax) x = exp(x);
      }
    }
  }

  void center(const RowScaling<Acc>& row) {
    if (plan_.norm == Norm::softmax) return shift_by(row.shift);
    for (Lanes<Acc>& lanes : values_) {
      for (Var<Acc>& x : lanes) x = plan_.norm == Norm::layer ? row.centered(x) : Var<Acc>(x * row.factor);
    }
  }

  template <class Weight, class Out>
  void write(const Var<Acc>& scale, const Tensor<const Weight>& weight, const Tensor<const Weight>& bias,
             const Tensor<Out>& out, const Var<usize>& start) {
    for (std::size_t i = 0; i < pieces_.size(); ++i) {
      const Piece& piece = pieces_[i];
      Lanes<Acc> lanes = values_[i];
      if_(piece.is_wanted, [&] {
        const Lanes<Acc> factors = plan_.has_weight ? beside(piece, weight) : Lanes<Acc>();
        const Lanes<Acc> terms = plan_.has_bias ? beside(piece, bias) : Lanes<Acc>();
        for (int k = 0; k < piece.width; ++k) {
          lanes[k] *= scale;
          if (plan_.has_weight) lanes[k] *= factors[k];
          if (plan_.has_bias) lanes[k] += terms[k];
        }
        store(out, start + piece.position * out.stride(out.rank() - 1), converted<Out>(lanes));
      });
    }
  }

 private:
  Var<Acc> fold(const Operator<Acc>& combine, Acc identity, bool takes_squares) const {
    Var<Acc> total = identity;
    for (std::size_t i = 0; i < pieces_.size(); ++i) {
      Lanes<Acc> terms = values_[i];
      for (std::size_t k = 0; takes_squares && k < terms.size(); ++k) terms[k] *= terms[k];
      const Var<Acc> with_piece = combine(total, combine_lanes(std::move(terms), combine));
      total = select(pieces_[i].is_wanted, with_piece, total);
    }
    return combine_group(total, plan_.group, combine);
  }

  template <class Weight>
  Lanes<Acc> beside(const Piece& piece, const Tensor<const Weight>& row) const {
    if (plan_.has_vector_weights) return converted<Acc>(load(row, piece.position, piece.width));
    Lanes<Weight> lanes;
    for (int k = 0; k < piece.width; ++k) lanes.emplace_back(row(piece.position + k));
    return converted<Acc>(lanes);
  }

  const NormPlan& plan_;
  std::vector<Piece> pieces_;
  std::vector<Lanes<Acc>> values_;
};

/// The arguments of a kernel that has whole rows.
template <class Acc, class In, class Weight, class Out>
struct NormOperands {
  const NormPlan& plan;
  Var<Acc> epsilon;
  Var<Acc> root_epsilon;
  Tensor<const In> in;
  Tensor<const Weight> weight, bias;
  Tensor<Out> out;

  Var<Out> weighted(Var<Acc> x, const Var<usize>& column) const {
    if (plan.has_weight) x *= cast<Acc>(weight(column));
    if (plan.has_bias) x += cast<Acc>(bias(column));
    return cast<Out>(x);
  }

  /// Calls `write(scale)`, or writes the row by the slow path if its measure cannot be trusted. The unit may exit.
  template <class Write>
  void finish(const Var<usize>& row, const Measure<Acc>& found, const Write& write) const {
    const Var<Acc> scale = found.scale(plan.norm, epsilon);
    if (plan.norm == Norm::softmax) return write(scale);
    Var<bool> is_slow = needs_rescaling(plan.norm == Norm::layer, found.shift, scale);
    // The vote shows that whole planes go the same way, which spares a processor its masks.
    if (plan.group >= plane_units) is_slow = plane_any(is_slow);
    if_(!is_slow, [&] {
      write(scale);
      exit_();
    });

    // A group that shares its cube with other rows can have no barrier here, so its first plane works alone.
    const u32 units = plan.group == cube_dim() ? plan.group : std::min(plan.group, plane_units);
    if (units < plan.group) exit_if(unit_pos() % plan.group >= units);
    const RescaledRow<Acc, In> own(in, row, units);
    const RowScaling<Acc> scaling = own.measure(plan.norm == Norm::layer, root_epsilon);
    own.for_each([&](const Var<usize>& column, const Var<Acc>& x) {
      row_element(out, row, column) = weighted(scaling.centered(x) * scaling.scale, column);
    });
  }
};

/// The longest row that `normalize_in_loops` takes.
inline constexpr u32 max_looped_row = 32768;

/// For a processor, where a plane takes a row and keeps it in a local array. Loops compile much faster there than the
/// unrolled code that registers need, and serve every length.
template <class Acc, class In, class Weight, class Out>
void normalize_in_loops(const NormOperands<Acc, In, Weight, Out>& operands) {
  const NormPlan& plan = operands.plan;
  const Tensor<const In>& in = operands.in;
  const Tensor<Out>& out = operands.out;
  const Var<usize> length = in.shape(in.rank() - 1), from = row_offset(in, cube_pos()),
                   to = row_offset(out, cube_pos());
  const LocalArray<Acc> held(max_looped_row / plane_units);
  const auto for_each_column = [&](const auto& body) {
    for (auto step : range((length + (plane_units - 1)) / plane_units)) {
      const Var<usize> column = step * plane_units + unit_pos();
      if_(column < length, [&] { body(step, column); });
    }
  };

  const bool is_softmax = plan.norm == Norm::softmax;
  Measure<Acc> row{is_softmax ? std::numeric_limits<Acc>::lowest() : 0, 0, cast<Acc>(length)};
  for_each_column([&](const auto& step, const auto& column) {
    const Var<Acc> x = cast<Acc>(in[from + column]);
    held[step] = x;
    if (is_softmax) row.shift = cube::max(row.shift, x);
    if (plan.norm == Norm::layer) row.shift += x;
    if (plan.norm == Norm::rms) row.spread += x * x;
  });
  if (plan.norm != Norm::rms) {
    row.shift = is_softmax ? Var<Acc>(plane_max(row.shift)) : Var<Acc>(plane_sum(row.shift) / row.count);
    for_each_column([&](const auto& step, const auto&) {
      const Var<Acc> shifted = held[step] - row.shift, x = is_softmax ? Var<Acc>(exp(shifted)) : shifted;
      held[step] = x;
      row.spread += is_softmax ? x : Var<Acc>(x * x);
    });
  }
  row.spread = plane_sum(row.spread);
  operands.finish(cube_pos(), row, [&](const Var<Acc>& scale) {
    for_each_column([&](const auto& step, const auto& column) {
      out[to + column] = operands.weighted(held[step] * scale, column);
    });
  });
}

template <class In, class Weight, class Out>
const auto& normalization_kernel() {
  using Acc = real_t<In, Out>;
  return kernel_of(
      "ops_normalize", [](Comptime<NormPlan> plan, Var<Acc> epsilon, Var<Acc> root_epsilon, Var<usize> rows,
                          Var<usize> parts, Var<usize> skew, Tensor<const In> in, Tensor<const Weight> weight,
                          Tensor<const Weight> bias, Tensor<Out> out, Array<Acc> measures, Array<const Acc> joined) {
        const NormOperands<Acc, In, Weight, Out> operands{*plan, epsilon, root_epsilon, in, weight, bias, out};
        if (plan->stage == Stage::whole_in_loops) return normalize_in_loops(operands);
        const bool has_own_cube = plan->group == cube_dim();
        Var<usize> row = has_own_cube ? Var<usize>(cube_pos()) : Var<usize>(absolute_pos() / plan->group), part;
        if (plan->stage != Stage::whole) {
          // What was measured last is applied first, while the cache may still hold it.
          const Var<usize> cube = plan->stage == Stage::apply ? Var<usize>(cube_count() - 1 - cube_pos()) : cube_pos();
          row = cube / parts;
          part = cube % parts;
        }
        const int last = in.rank() - 1;
        const Var<bool> has_row = has_own_cube || row < rows;
        const Var<usize> start = offset_of(in, row, 0, last);
        const RowPart own(plan->group, plan->is_ragged, skew + start, select(has_row, in.shape(last), 0), part, parts,
                          plan->group * plan->vectors);
        HeldRow<Acc> held(*plan, own);
        held.read(in, start);

        const auto write = [&](const Var<Acc>& scale) { held.write(scale, weight, bias, out, row_offset(out, row)); };
        if (plan->stage == Stage::apply) {
          const Var<usize> at = row * RowScaling<Acc>::size;
          const RowScaling<Acc> scaling{joined[at], joined[at + 1], joined[at + 2], joined[at + 3]};
          held.center(scaling);
          return write(scaling.scale);
        }
        const Measure<Acc> found = held.measure(cast<Acc>(own.count()));
        if (plan->stage == Stage::measure) {
          const Var<usize> at = cube_pos() * Measure<Acc>::size;
          exit_if(unit_pos() != 0);
          measures[at] = found.shift, measures[at + 1] = found.spread, measures[at + 2] = found.count;
          return;
        }
        if (!has_own_cube) exit_if(!has_row);
        operands.finish(row, found, write);
      });
}

/// A cube joins the measures of a row's parts into its RowScaling.
template <class Acc, class In>
const auto& join_kernel() {
  return kernel_of("ops_join_parts", [](Comptime<Norm> norm, Var<Acc> epsilon, Var<Acc> root_epsilon, Var<Acc> length,
                                        Var<usize> parts, Tensor<const In> in, Array<const Acc> measures,
                                        Array<Acc> joined) {
    const auto fold = [&](const Operator<Acc>& combine, Acc identity, const auto& term) {
      Var<Acc> total = identity;
      for (auto part : range(unit_pos(), parts, cube_dim())) {
        const Var<usize> at = (cube_pos() * parts + part) * Measure<Acc>::size;
        total = combine(total, term(Measure<Acc>{measures[at], measures[at + 1], measures[at + 2]}));
      }
      return combine_group(total, cube_dim(), combine);
    };
    Measure<Acc> all{0, 0, length};
    if (*norm == Norm::softmax) {
      all.shift = fold(maximum<Acc>(), std::numeric_limits<Acc>::lowest(), [](const auto& part) { return part.shift; });
      all.spread =
          fold(addition<Acc>(), 0, [&](const auto& part) { return part.spread * exp(part.shift - all.shift); });
    } else {
      all.shift = fold(addition<Acc>(), 0, [&](const auto& part) { return part.shift * part.count; }) / length;
      all.spread = fold(addition<Acc>(), 0, [&](const auto& part) {
        return part.spread + part.count * (part.shift - all.shift) * (part.shift - all.shift);
      });
    }
    RowScaling<Acc> row{1, all.shift, 0, all.scale(*norm, epsilon)};
    if (*norm != Norm::softmax) {
      if_(needs_rescaling(*norm == Norm::layer, row.shift, row.scale),
          [&] { row = RescaledRow<Acc, In>(in, cube_pos(), cube_dim()).measure(*norm == Norm::layer, root_epsilon); });
    }
    exit_if(unit_pos() != 0);
    const Var<usize> at = cube_pos() * RowScaling<Acc>::size;
    joined[at] = row.factor, joined[at + 1] = row.shift, joined[at + 2] = row.correction, joined[at + 3] = row.scale;
  });
}

struct NormLaunch {
  NormPlan plan;
  Layout in, out;  ///< merged axes of rows, and then the last
  u32 width = 1;
  u64 parts = 1;
};

/// `in` and `out` have one shape, which is not empty. A value takes `value_bytes` of registers.
inline NormLaunch plan_normalization(const Layout& in, const Layout& weight, const Layout& bias, const Layout& out,
                                     u32 widest, u32 value_bytes) {
  const u64 last = in.rank() - 1, length = in.shape[last];
  const AxisOrder order = out.without(last).memory_order();
  const auto rows_of = [&](const Layout& all) { return all.along(order).merged().around(all.along({last})); };
  NormLaunch made{{}, rows_of(in), rows_of(out), widest};
  const auto has_vectors = [&] { return made.in.has_vectors(made.width) && made.out.has_vectors(made.width); };

  // A head and a tail serve both sides only if each row starts as far from an aligned vector in the one as in the
  // other.
  u64 differences = in.first ^ out.first;
  for (u64 axis = 0; axis < last; ++axis) differences |= in.shape[axis] > 1 ? in.strides[axis] ^ out.strides[axis] : 0;
  NormPlan& plan = made.plan;
  plan.is_ragged = !has_vectors() && in.strides[last] == 1 && out.strides[last] == 1 && differences % widest == 0 &&
                   length >= shortest_ragged_row * widest;
  while (made.width > 1 && !plan.is_ragged && !has_vectors()) made.width /= 2;

  plan.has_weight = weight.count() != 0;
  plan.has_bias = bias.count() != 0;
  plan.has_vector_weights = !plan.is_ragged && weight.has_vectors(made.width) && bias.has_vectors(made.width);
  // A unit gives 32 registers to its values, or fewer where weights come one by one and need some for their addresses.
  const u32 room = (plan.has_weight && !plan.has_vector_weights ? 24 : 32) * 4 / value_bytes;
  // The largest cube leaves a unit 64 registers, which is too few for the math of f64.
  const u32 largest_group = value_bytes == 4 ? 1024 : 512;

  // Four loads for each unit keep memory busy. Rather than leave few cubes to a multiprocessor, a unit takes more.
  const u64 vectors = length / made.width, at_most = std::min<u64>(room / made.width, 16);
  const u64 each = std::min<u64>(made.width == 1 ? 8 : 4, at_most);
  plan.group = group_for(vectors, made.width, widest, each, plan.is_ragged ? (vectors_in_sector + 1) * widest : 0);
  while (plan.group < largest_group && plan.group * at_most < vectors) plan.group *= 2;
  plan.vectors = static_cast<u32>(std::min<u64>(divide_up(vectors, plan.group), at_most + 1));
  if (plan.vectors > at_most) {
    plan.group = cube_units;
    plan.vectors = static_cast<u32>(each);
    made.parts = divide_up(vectors, cube_units * each);
  }
  return made;
}

/// A weight or a bias is a row, or has no elements if there is none. Nothing overlaps the output, except in place.
template <class In, class Weight, class Out>
void run_normalization(const DeviceOrStream& on, Norm norm, f64 epsilon, const TensorView<In>& in,
                       const TensorView<Weight>& weight, const TensorView<Weight>& bias, const TensorView<Out>& out) {
  using Acc = real_t<In, Out>;
  NormLaunch made =
      plan_normalization(Layout(in), Layout(weight), Layout(bias), Layout(out), full_width<In, Out>, sizeof(Acc));
  NormPlan& plan = made.plan;
  plan.norm = norm;

  const u64 length = made.in.shape.back(), rows = made.in.count() / length;
  const bool is_looped = queue_target(on).simd_bytes() != 0 && length >= plane_units && length <= max_looped_row &&
                         made.in.strides.back() == 1 && made.out.strides.back() == 1;
  if (is_looped) {
    plan = {.norm = norm, .group = plane_units, .has_weight = plan.has_weight, .has_bias = plan.has_bias};
    made.width = 1, made.parts = 1;
  }
  const u64 units = is_looped ? plane_units : std::max<u64>(plan.group, cube_units);
  const auto launch = [&](Stage stage, const Buffer<Acc>& measures, const Buffer<Acc>& joined) {
    plan.stage = stage;
    on.launch(normalization_kernel<In, Weight, Out>(),
              Launch{divide_up(rows * made.parts, units / plan.group), units, made.width}, plan, epsilon,
              raised_root<Acc>(epsilon), rows, made.parts, made.in.first % (vectors_in_sector * made.width),
              made.in.over(in), weight, bias, made.out.over(out), measures, joined);
  };
  if (made.parts == 1) return launch(is_looped ? Stage::whole_in_loops : Stage::whole, {}, {});
  const Buffer<Acc> measures = scratch_buffer<Acc>(on, rows * made.parts * Measure<Acc>::size),
                    joined = scratch_buffer<Acc>(on, rows * RowScaling<Acc>::size);
  launch(Stage::measure, measures, {});
  on.launch(join_kernel<Acc, In>(), Launch{rows, made.parts <= 4 * plane_units ? plane_units : cube_units}, norm,
            epsilon, raised_root<Acc>(epsilon), length, made.parts, made.in.over(in), measures, joined);
  launch(Stage::apply, {}, joined);
}

}  // namespace cube::ops::detail
