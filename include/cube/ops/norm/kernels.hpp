// The kernels of softmax and the norms. Each finds a shift and a scale for a row, and applies them.
//
// A group of units keeps its row in registers, so memory is read once. A row too long for that is cut into parts, and
// takes three launches: one computes the statistics of each part, one merges those, and one reads the parts again to
// apply the result. The rare row that plain sums get wrong takes the slow path of rescaling.hpp.
#pragma once

#include <algorithm>
#include <cube/ops/common/rows.hpp>
#include <cube/ops/norm/rescaling.hpp>
#include <limits>
#include <vector>

namespace cube::ops::detail {

enum class Norm : u8 { softmax, layer, rms };

enum class NormStage : u8 {
  whole_rows,
  whole_rows_on_cpu,
  part_statistics,  ///< the first launch for long rows
  apply_to_parts,   ///< the third
};

struct NormConfig {
  Norm norm = Norm::softmax;
  NormStage stage = NormStage::whole_rows;
  u32 group = 1;  ///< the units that share a row, or a part of one
  u32 vectors_per_unit = 1;
  bool is_ragged = false;
  bool has_weight = false, has_bias = false;
  bool has_vector_weights = false;

  bool operator==(const NormConfig&) const = default;
};

/// The statistics of a row, or of a part of one.
template <class Acc>
struct RowStatistics {
  Var<Acc> shift;  ///< the maximum for softmax, the mean for layer_norm, and zero for rms_norm
  Var<Acc> sum;    ///< of exp(x - shift) for softmax, and otherwise of (x - shift)^2
  Var<Acc> count;
  static constexpr u32 size = 3;

  Var<Acc> scale(Norm norm, const Var<Acc>& epsilon) const {
    return norm == Norm::softmax ? Var<Acc>(1 / sum) : Var<Acc>(rsqrt(sum / count + epsilon));
  }
};

/// A unit's share of a row, in registers.
template <class Acc>
class RowInRegisters {
 public:
  RowInRegisters(const NormConfig& config, const RowPart& part)
      : config_(config), chunks_(part.vectors(part.first(), config.vectors_per_unit)) {
    for (const Chunk& scalar : part.head_or_tail()) chunks_.push_back(scalar);
  }

  /// It issues all loads before the first conversion, so that they are in flight together.
  template <class In>
  void read(const Tensor<const In>& in, const Var<usize>& start) {
    std::vector<Vars<In>> loaded;
    for (const Chunk& chunk : chunks_)
      loaded.push_back(load(in, start + chunk.position * in.stride(in.rank() - 1), chunk.width, chunk.is_valid));
    for (const Vars<In>& values : loaded) values_.push_back(cast_each<Acc>(values));
  }

  /// Computes the statistics of the group's `count` elements, and leaves the values shifted.
  RowStatistics<Acc> center_and_measure(const Var<Acc>& count) {
    Var<Acc> shift;
    // Starting from a finite maximum keeps a part that is all minus infinity from turning its row into NaN.
    if (config_.norm == Norm::softmax) shift = reduce(maximum<Acc>(), std::numeric_limits<Acc>::lowest(), false);
    if (config_.norm == Norm::layer) shift = reduce(addition<Acc>(), 0, false) / cube::max(count, 1);
    shift_by(shift);
    return {shift, reduce(addition<Acc>(), 0, config_.norm != Norm::softmax), count};
  }

  /// Shifts the values by what an earlier launch has found for the whole row.
  void center(const RowScaling<Acc>& row) {
    if (config_.norm == Norm::softmax) return shift_by(row.shift);
    for (Vars<Acc>& values : values_) {
      for (Var<Acc>& x : values) x = config_.norm == Norm::layer ? row.centered(x) : Var<Acc>(x * row.factor);
    }
  }

  template <class Weight, class Out>
  void write(const Var<Acc>& scale, const Tensor<const Weight>& weight, const Tensor<const Weight>& bias,
             const Tensor<Out>& out, const Var<usize>& start) {
    for (std::size_t i = 0; i < chunks_.size(); ++i) {
      const Chunk& chunk = chunks_[i];
      Vars<Acc> results = values_[i];
      if_(chunk.is_valid, [&] {
        const Vars<Acc> weights = config_.has_weight ? load_columns(weight, chunk) : Vars<Acc>();
        const Vars<Acc> biases = config_.has_bias ? load_columns(bias, chunk) : Vars<Acc>();
        for (int k = 0; k < chunk.width; ++k) {
          results[k] *= scale;
          if (config_.has_weight) results[k] *= weights[k];
          if (config_.has_bias) results[k] += biases[k];
        }
        store(out, start + chunk.position * out.stride(out.rank() - 1), cast_each<Out>(results));
      });
    }
  }

 private:
  /// For softmax, it also takes the exponential.
  void shift_by(const Var<Acc>& shift) {
    for (std::size_t i = 0; i < chunks_.size(); ++i) {
      // The zeros that pad the row are not shifted, since they could overflow.
      const Var<Acc> by = select(chunks_[i].is_valid, shift, 0);
      for (Var<Acc>& x : values_[i]) {
        if (config_.norm != Norm::rms) x -= by;
        if (config_.norm == Norm::softmax) x = exp(x);
      }
    }
  }

  /// Over the values of the whole group, or over their squares.
  Var<Acc> reduce(const BinaryOp<Acc>& combine, Acc identity, bool takes_squares) const {
    Var<Acc> total = identity;
    for (std::size_t i = 0; i < chunks_.size(); ++i) {
      Vars<Acc> terms = values_[i];
      for (std::size_t k = 0; takes_squares && k < terms.size(); ++k) terms[k] *= terms[k];
      const Var<Acc> with_chunk = combine(total, tree_reduce(std::move(terms), combine));
      total = select(chunks_[i].is_valid, with_chunk, total);
    }
    return all_reduce(total, config_.group, combine);
  }

  /// The elements of a weight or a bias that belong to a chunk.
  template <class Weight>
  Vars<Acc> load_columns(const Tensor<const Weight>& row, const Chunk& chunk) const {
    if (config_.has_vector_weights) return cast_each<Acc>(load(row, chunk.position, chunk.width));
    Vars<Weight> values;
    for (int k = 0; k < chunk.width; ++k) values.emplace_back(row(chunk.position + k));
    return cast_each<Acc>(values);
  }

  const NormConfig& config_;
  std::vector<Chunk> chunks_;
  std::vector<Vars<Acc>> values_;
};

/// The arguments of a kernel that has whole rows.
template <class Acc, class In, class Weight, class Out>
struct NormOperands {
  const NormConfig& config;
  Var<Acc> epsilon;
  Var<Acc> root_epsilon;  ///< from `scaled_root_of`
  Tensor<const In> in;
  Tensor<const Weight> weight, bias;
  Tensor<Out> out;

  Var<Out> with_weight_and_bias(Var<Acc> x, const Var<usize>& column) const {
    if (config.has_weight) x *= cast<Acc>(weight(column));
    if (config.has_bias) x += cast<Acc>(bias(column));
    return cast<Out>(x);
  }

  /// Calls `write(scale)`, or writes the row by the slow path if its statistics cannot be trusted. The unit may exit.
  template <class Write>
  void finish(const Var<usize>& row, const RowStatistics<Acc>& statistics, const Write& write) const {
    const Var<Acc> scale = statistics.scale(config.norm, epsilon);
    if (config.norm == Norm::softmax) return write(scale);
    Var<bool> is_slow = needs_rescaling(config.norm == Norm::layer, statistics.shift, scale);
    // The vote proves that the branch is uniform in each plane, which spares the code for `cpu` its masks.
    if (config.group >= plane_dim()) is_slow = plane_any(is_slow);
    if_(!is_slow, [&] {
      write(scale);
      exit_();
    });

    // A group that shares its cube with other rows can have no barrier here, so its first plane works alone.
    const u32 units = config.group == cube_dim() ? config.group : std::min(config.group, plane_dim());
    if (units < config.group) exit_if(unit_pos() % config.group >= units);
    const RescaledRow<Acc, In> rescaled(in, row, units);
    const RowScaling<Acc> scaling = rescaled.measure(config.norm == Norm::layer, root_epsilon);
    rescaled.for_each([&](const Var<usize>& column, const Var<Acc>& x) {
      row_element(out, row, column) = with_weight_and_bias(scaling.centered(x) * scaling.scale, column);
    });
  }
};

/// The longest row that `normalize_on_cpu` takes.
inline constexpr u32 max_cpu_row_length = 32768;

/// A cube of one plane takes a row, and keeps it in a local array. On `cpu`, loops compile much faster than the
/// unrolled code that registers need, and one kernel serves every length.
template <class Acc, class In, class Weight, class Out>
void normalize_on_cpu(const NormOperands<Acc, In, Weight, Out>& operands) {
  const Norm norm = operands.config.norm;
  const Tensor<const In>& in = operands.in;
  const Tensor<Out>& out = operands.out;
  const Var<usize> length = in.shape(in.rank() - 1);
  const Var<usize> from = row_offset(in, cube_pos()), to = row_offset(out, cube_pos());
  const LocalArray<Acc> values(max_cpu_row_length / plane_dim());
  const auto for_each_column = [&](const auto& body) {
    for (auto step : range((length + (plane_dim() - 1)) / plane_dim())) {
      const Var<usize> column = step * plane_dim() + unit_pos();
      if_(column < length, [&] { body(step, column); });
    }
  };

  const bool is_softmax = norm == Norm::softmax;
  RowStatistics<Acc> row{is_softmax ? std::numeric_limits<Acc>::lowest() : 0, 0, cast<Acc>(length)};
  for_each_column([&](const auto& step, const auto& column) {
    const Var<Acc> x = cast<Acc>(in[from + column]);
    values[step] = x;
    if (is_softmax) row.shift = cube::max(row.shift, x);
    if (norm == Norm::layer) row.shift += x;
    if (norm == Norm::rms) row.sum += x * x;
  });
  if (norm != Norm::rms) {
    row.shift = is_softmax ? Var<Acc>(plane_max(row.shift)) : Var<Acc>(plane_sum(row.shift) / row.count);
    for_each_column([&](const auto& step, const auto&) {
      const Var<Acc> shifted = values[step] - row.shift, x = is_softmax ? Var<Acc>(exp(shifted)) : shifted;
      values[step] = x;
      row.sum += is_softmax ? x : Var<Acc>(x * x);
    });
  }
  row.sum = plane_sum(row.sum);
  operands.finish(cube_pos(), row, [&](const Var<Acc>& scale) {
    for_each_column([&](const auto& step, const auto& column) {
      out[to + column] = operands.with_weight_and_bias(values[step] * scale, column);
    });
  });
}

/// For long rows, the first launch writes `part_statistics`, and the third reads `row_scalings`.
template <class In, class Weight, class Out>
const auto& norm_kernel() {
  using Acc = real_t<In, Out>;
  const auto body = [](Comptime<NormConfig> config, Var<Acc> epsilon, Var<Acc> root_epsilon, Var<usize> rows,
                       Var<usize> parts, Var<usize> misalignment, Tensor<const In> in, Tensor<const Weight> weight,
                       Tensor<const Weight> bias, Tensor<Out> out, Array<Acc> part_statistics,
                       Array<const Acc> row_scalings) {
    const NormStage stage = config->stage;
    const NormOperands<Acc, In, Weight, Out> operands{*config, epsilon, root_epsilon, in, weight, bias, out};
    if (stage == NormStage::whole_rows_on_cpu) return normalize_on_cpu(operands);
    const bool has_own_cube = config->group == cube_dim();
    Var<usize> row = has_own_cube ? Var<usize>(cube_pos()) : Var<usize>(absolute_pos() / config->group), part;
    if (stage != NormStage::whole_rows) {
      // The third launch goes backwards, so it starts with the parts that the cache may still hold from the first.
      const Var<usize> cube =
          stage == NormStage::apply_to_parts ? Var<usize>(cube_count() - 1 - cube_pos()) : cube_pos();
      row = cube / parts;
      part = cube % parts;
    }
    const int last = in.rank() - 1;
    const Var<bool> has_row = has_own_cube || row < rows;
    const Var<usize> start = offset_of(in, row, 0, last);
    const RowPart own(config->group, config->is_ragged, misalignment + start, select(has_row, in.shape(last), 0), part,
                      parts, config->group * config->vectors_per_unit);
    RowInRegisters<Acc> values(*config, own);
    values.read(in, start);

    const auto write = [&](const Var<Acc>& scale) { values.write(scale, weight, bias, out, row_offset(out, row)); };
    if (stage == NormStage::apply_to_parts) {
      const Var<usize> at = row * RowScaling<Acc>::size;
      const RowScaling<Acc> scaling{row_scalings[at], row_scalings[at + 1], row_scalings[at + 2], row_scalings[at + 3]};
      values.center(scaling);
      return write(scaling.scale);
    }
    const RowStatistics<Acc> statistics = values.center_and_measure(cast<Acc>(own.count()));
    if (stage == NormStage::part_statistics) {
      const Var<usize> at = cube_pos() * RowStatistics<Acc>::size;
      exit_if(unit_pos() != 0);
      part_statistics[at] = statistics.shift;
      part_statistics[at + 1] = statistics.sum;
      part_statistics[at + 2] = statistics.count;
      return;
    }
    if (!has_own_cube) exit_if(!has_row);
    operands.finish(row, statistics, write);
  };
  return kernel_of("ops_normalize", body);
}

/// The second launch for long rows: a cube merges the statistics of one row's parts into a RowScaling.
template <class Acc, class In>
const auto& merge_statistics_kernel() {
  const auto body = [](Comptime<Norm> norm, Var<Acc> epsilon, Var<Acc> root_epsilon, Var<Acc> length, Var<usize> parts,
                       Tensor<const In> in, Array<const Acc> statistics, Array<Acc> row_scalings) {
    const auto over_parts = [&](const BinaryOp<Acc>& combine, Acc identity, const auto& term) {
      Var<Acc> total = identity;
      for (auto part : range(unit_pos(), parts, cube_dim())) {
        const Var<usize> at = (cube_pos() * parts + part) * RowStatistics<Acc>::size;
        total = combine(total, term(RowStatistics<Acc>{statistics[at], statistics[at + 1], statistics[at + 2]}));
      }
      return all_reduce(total, cube_dim(), combine);
    };
    // Each part's sum is relative to its own shift, and is corrected to that of the whole row.
    RowStatistics<Acc> all{0, 0, length};
    if (*norm == Norm::softmax) {
      all.shift =
          over_parts(maximum<Acc>(), std::numeric_limits<Acc>::lowest(), [](const auto& part) { return part.shift; });
      all.sum =
          over_parts(addition<Acc>(), 0, [&](const auto& part) { return part.sum * exp(part.shift - all.shift); });
    } else {
      all.shift = over_parts(addition<Acc>(), 0, [&](const auto& part) { return part.shift * part.count; }) / length;
      all.sum = over_parts(addition<Acc>(), 0, [&](const auto& part) {
        return part.sum + part.count * (part.shift - all.shift) * (part.shift - all.shift);
      });
    }
    RowScaling<Acc> row{1, all.shift, 0, all.scale(*norm, epsilon)};
    if (*norm != Norm::softmax) {
      if_(needs_rescaling(*norm == Norm::layer, row.shift, row.scale),
          [&] { row = RescaledRow<Acc, In>(in, cube_pos(), cube_dim()).measure(*norm == Norm::layer, root_epsilon); });
    }
    exit_if(unit_pos() != 0);
    const Var<usize> at = cube_pos() * RowScaling<Acc>::size;
    row_scalings[at] = row.factor;
    row_scalings[at + 1] = row.shift;
    row_scalings[at + 2] = row.correction;
    row_scalings[at + 3] = row.scale;
  };
  return kernel_of("ops_join_parts", body);
}

}  // namespace cube::ops::detail
