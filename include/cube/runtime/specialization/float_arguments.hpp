// Turns the host floats in which traces of the same code differ into arguments, so that one program serves them all.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cube/core/number.hpp>
#include <cube/ir/rewriter.hpp>
#include <cube/runtime/api.hpp>
#include <cube/runtime/launch/argument.hpp>
#include <vector>

namespace cube::detail {

/// Finds the floats that must stay constants, since a compiler that knows them may round differently.
class RoundingHazards {
 public:
  RoundingHazards() = default;

  explicit RoundingHazards(const ir::Function& raw) : has_fast_math_(raw.signature.options.fast_math) {
    std::vector<Facts> facts(raw.value_count());
    for (const ir::Node& node : raw.nodes()) propagate(raw, node, facts);
    // The facts do not follow the elements of tiles from one op to the next.
    if (raw.signature.lower_tiles != nullptr) has_fusing_choice_ = true;
    has_fusing_choice_ &= raw.signature.options.fuse;
    for (ir::NodeId id = raw.node_count(); id-- > 0;) {
      const ir::Node& node = raw.node(id);
      if (node.results.size() != 1 || !facts[node.result().id].is_folded) continue;
      if (const ir::Value stored = facts[node.result().id].stored) facts[stored.id].is_folded = true;
      for (const ir::Value operand : node.operands) facts[operand.id].is_folded |= node.op != ir::Op::load;
      if (!is_host_float(node)) continue;
      const u32 index = node.get<ir::ConstantAttributes>().host_float_index;
      if (index >= is_folded_.size()) is_folded_.resize(index + 1);
      is_folded_[index] = 1;
    }
  }

  /// Whether a compiler would constant-fold an expression that has this float.
  bool is_folded(u32 index) const { return index < is_folded_.size() && is_folded_[index] != 0; }

  /// Whether a compiler would replace an op with this operand: `x * 1` by `x`, which another sum may then fuse with,
  /// or `pow(x, 2)` by a product.
  bool is_simplified(Number number) const {
    const f64 x = std::fabs(std::bit_cast<f64>(number.bits_as(Scalar::f64)));
    const bool is_small_whole = x == 0 || x == 1 || x == 2, is_power_of_two = std::bit_cast<u64>(x) << 12 == 0;
    return (has_fusing_choice_ && (is_small_whole || (has_division_ && is_power_of_two))) ||
           (has_power_ && (is_small_whole || x == 0.5 || (has_fast_math_ && x == std::trunc(x))));
  }

 private:
  struct Facts {
    bool is_constant = false, is_folded = false;
    u32 products = 0, sums = 0;  ///< how many its expression has, counted up to 2
    ir::Value stored;            ///< for a variable, the value last stored; for a load from one, the value loaded
  };

  void propagate(const ir::Function& raw, const ir::Node& node, std::vector<Facts>& facts) {
    using ir::Op;
    const bool is_of_slot = !node.operands.empty() && raw.type(node.operands[0]).space == ir::Space::slot;
    if (node.op == Op::store && is_of_slot) facts[node.operands[0].id].stored = node.operands[1];
    if (node.results.size() != 1) return;
    Facts& own = facts[node.result().id];
    if (node.op == Op::load && is_of_slot) {
      const ir::Value stored = facts[node.operands[0].id].stored;
      own = stored ? facts[stored.id] : Facts{.is_constant = true, .stored = {}};
      own.stored = stored;
      return;
    }
    const bool only_moves = node.op == Op::neg || node.op == Op::constant || moves_lanes(node.op);
    if (!only_moves && !info(node.op).is_lane_wise()) return;
    const bool has_float_type = is_float(raw.type(node.result()).scalar);
    const bool is_product = has_float_type && (node.op == Op::mul || node.op == Op::div);
    const bool is_sum = has_float_type && (node.op == Op::add || node.op == Op::sub);
    own.is_constant = true;
    own.products = is_product;
    own.sums = is_sum;
    for (const ir::Value operand : node.operands) {
      own.is_constant &= facts[operand.id].is_constant;
      if (!only_moves && !is_product && !is_sum) continue;
      own.products = std::min(own.products + facts[operand.id].products, 2U);
      own.sums = std::min(own.sums + facts[operand.id].sums, 2U);
    }
    own.is_folded = own.is_constant && has_float_type && !only_moves && node.op != Op::cast && node.op != Op::select;
    has_fusing_choice_ |= is_sum && own.products != 0 && own.products + own.sums > 2;
    has_division_ |= has_float_type && node.op == Op::div;
    has_power_ |= node.op == Op::pow;
  }

  std::vector<u8> is_folded_;
  bool has_fusing_choice_ = false, has_division_ = false, has_power_ = false, has_fast_math_ = false;
};

/// Says which of a trace's host floats are passed as arguments. Those come after the launch's own arguments.
class FloatArguments {
 public:
  /// All floats stay constants.
  FloatArguments() = default;

  /// Picks the floats in which the trace differs from `earlier` ones of the same code. Floats that have always been
  /// equal, as in an unrolled loop, share an argument.
  FloatArguments(const ir::Function& raw, const std::vector<u64>& floats, Span<const Fingerprint*> earlier)
      : hazards_(raw), argument_of_(floats.size(), ir::no_id) {
    ir::HashTable known;
    std::vector<u64> histories;
    for (const ir::Node& node : raw.nodes()) {
      if (!is_host_float(node)) continue;
      const u32 index = node.get<ir::ConstantAttributes>().host_float_index;
      const Source source{index, raw.type(node.result()).scalar};
      u64 history = 0;
      bool varies = false;
      for (const Fingerprint* const other : earlier) {
        history = ir::mix(history, other->floats[index]);
        varies |= other->floats[index] != floats[index];
      }
      if (!varies || hazards_.is_folded(index) || hazards_.is_simplified(source.in(floats))) continue;
      u32& argument = known.find(ir::mix(history, floats[index]), [&](u32 other) {
        return histories[other] == history && sources_[other].type == source.type &&
               floats[sources_[other].index] == floats[index];
      });
      if (argument == ir::no_id) {
        argument = static_cast<u32>(sources_.size());
        sources_.push_back(source);
        histories.push_back(history);
      }
      argument_of_[index] = argument;
    }
  }

  /// Whether the program that was compiled with the `original` floats can also run the same code with those `wanted`.
  bool can_serve(const std::vector<u64>& original, const std::vector<u64>& wanted) const {
    if (sources_.empty()) return original == wanted;
    for (std::size_t k = 0; k < argument_of_.size(); ++k) {
      const u32 argument = argument_of_[k];
      if (wanted[k] != (argument == ir::no_id ? original[k] : wanted[sources_[argument].index])) return false;
    }
    return std::none_of(sources_.begin(), sources_.end(),
                        [&](const Source& source) { return hazards_.is_simplified(source.in(wanted)); });
  }

  std::vector<Argument> arguments_for(const std::vector<u64>& floats) const {
    std::vector<Argument> arguments;
    arguments.reserve(sources_.size());
    for (const Source& source : sources_)
      arguments.push_back({.parameter = source.parameter(), .type = {source.type}, .number = source.in(floats)});
    return arguments;
  }

  /// Adds the parameters to the trace, and makes it read them instead of the constants.
  ir::Function apply(const ir::Function& raw) const { return Replacer(raw, *this).run(); }

  bool empty() const { return sources_.empty(); }

 private:
  /// The first of the floats that an argument stands for.
  struct Source {
    u32 index;
    Scalar type;

    Number in(const std::vector<u64>& floats) const { return Number::from_bits(type, floats[index]); }
    ir::Parameter parameter() const { return {.kind = ir::ParameterKind::scalar, .type = ir::Type::of(type)}; }
  };

  class Replacer final : public ir::Rewriter {
   public:
    Replacer(const ir::Function& raw, const FloatArguments& floats) : Rewriter(raw) {
      const std::size_t count = floats.sources_.size(), first = raw.signature.parameters.size();
      constexpr std::size_t widths = max_vector_width + 1;
      std::vector<ir::Value> values(count * widths);
      builder.location = raw.signature.location;
      for (std::size_t k = 0; k < count; ++k) {
        result.signature.parameters.push_back(floats.sources_[k].parameter());
        values[k * widths + 1] = builder.value(ir::Op::scalar, floats.sources_[k].parameter().type, {},
                                               ir::ArgumentAttributes{.parameter = static_cast<u32>(first + k)});
      }
      for (const ir::Node& node : raw.nodes()) {
        const u32 argument = count != 0 && is_host_float(node)
                                 ? floats.argument_of_[node.get<ir::ConstantAttributes>().host_float_index]
                                 : ir::no_id;
        if (argument == ir::no_id) continue;
        const u32 width = raw.type(node.result()).width;
        ir::Value& value = values[argument * widths + width];
        if (!value) value = builder.broadcast(values[argument * widths + 1], width);
        map(node.result(), value);
      }
    }
  };

  RoundingHazards hazards_;
  std::vector<u32> argument_of_;  // by float; `no_id` for a constant
  std::vector<Source> sources_;   // by argument
};

}  // namespace cube::detail
