// Decides how a kernel's units are put into a processor's vectors, and what must outlast a barrier.
#pragma once

#include <algorithm>
#include <cube/ir/analysis/effects.hpp>
#include <cube/ir/analysis/uniformity.hpp>
#include <cube/support/span.hpp>
#include <memory>
#include <vector>

namespace cube::codegen::cpu {

using detail::Scalar;
using detail::volume;
using ir::Op;

/// Where the units' values are. Of a `Vector`, each lane is a *component*.
enum class Form : u8 {
  scalar,  ///< once for all, or for a value that steps evenly the first unit's
  bits,    ///< a bool, as one bit for each unit
  split,   ///< in vectors, component by component
  flat,    ///< in vectors, unit by unit, as in memory. Lane-wise ops between a load and a store so need no shuffles.
};

/// The units that run together: a plane, or in a kernel without plane operations perhaps a part of one.
class Gang {
 public:
  /// What an op or a construct holds.
  struct Facts {
    bool suspends = false;  ///< Other gangs get their turn in it.
    bool has_barrier = false;
    bool has_atomic = false;
    bool exits = false;
    bool thins = false;  ///< Only some of the units that enter it may exit.
    bool jumps = false;  ///< to a loop around it
  };

  explicit Gang(const ir::Function& function)
      : function_(function),
        roots_(find_roots(function)),
        forms_(function.value_count(), Form::split),
        epochs_(function.value_count()),
        is_kept_(function.value_count()),
        facts_(function.node_count()),
        granules_(function.node_count()),
        runs_(function.value_count(), 1) {
    for (const ir::Node& node : function.nodes()) {
      if (node.op == Op::report) ++checks_, checks_in_loops_ += is_in_loop(node);
    }
    choose_sizes();
    suspends = survey(ir::Function::body).suspends;
    for (u32 id = 0; id < function.value_count(); ++id) {
      if (uniformity().is_even({id})) forms_[id] = Form::scalar;
    }
    find_runs();
    while (find_forms(ir::Function::body, nullptr)) continue;
    find_kept(ir::Function::body);
  }

  u32 units = detail::plane_units;
  u32 lanes = 0;  ///< in a vector, whatever its type
  bool suspends = false;

  u32 parts() const { return units / lanes; }
  u32 full_mask() const { return ir::full_mask >> (detail::plane_units - units); }
  const ir::Uniformity& uniformity() const { return *uniformity_; }
  Form form(ir::Value value) const { return forms_[value.id]; }
  /// The value is the same within each aligned run of so many units, as `absolute_pos() / 8` is. Units that are not
  /// here have it too.
  u32 run_length(ir::Value value) const { return uniformity().is_uniform(value) ? units : runs_[value.id]; }
  Facts facts(const ir::Node& node) const { return facts_[node.id]; }
  const ir::Node& root(ir::Value pointer) const { return function_.node(roots_[pointer.id]); }

  bool has_barrier(ir::RegionId region) const {
    for (const ir::NodeId id : function_.region(region).nodes) {
      if (facts_[id].has_barrier) return true;
    }
    return false;
  }

  /// Whether the kernel has so many checks that, here, a quick compilation counts for more than the last bit of speed.
  bool avoids_branches(const ir::Node& node) const {
    constexpr u32 many = 256;
    return checks_in_loops_ > many || (checks_ > many && !is_in_loop(node));
  }

  /// Whether it is still needed after other gangs have had a turn.
  bool is_kept(ir::Value value) const { return is_kept_[value.id] != 0; }
  /// A loop that holds an atomic may be waiting for another plane, unless only its counter can end it.
  bool may_wait(const ir::Node& loop) const {
    return facts(loop).has_atomic && (!loop.get<ir::LoopAttributes>().is_counted || facts(loop).exits);
  }
  /// A local array whose accesses all have scalars of one size holds each scalar of all units together.
  bool is_interleaved(ir::Value pointer) const {
    return root(pointer).op == Op::local_array && std::has_single_bit(granules_[root(pointer).id]);
  }

  /// An index as a scalar plus a constant, which can be added in 64 bits since the sum of a real access is below 2^31.
  std::pair<ir::Value, u64> displaced(ir::Value index) const {
    constexpr u64 max_constant = 1 << 24;
    const ir::Node& sum = function_.definition(index);
    if (sum.op != Op::add || !function_.is_constant(sum.operands[1]) || function_.type(index).scalar != Scalar::u32 ||
        function_.constant_bits(sum.operands[1]) > max_constant || form(sum.operands[0]) != Form::scalar) {
      return {index, 0};
    }
    return {sum.operands[0], function_.constant_bits(sum.operands[1])};
  }

 private:
  static bool needs_whole_plane(Op op) { return info(op).has(ir::trait::convergent) && !is_cube_barrier(op); }

  bool is_in_loop(const ir::Node& node) const {
    if (node.parent == ir::Function::body) return false;
    const ir::Node& owner = function_.node(function_.region(node.parent).owner);
    return is_loop(owner.op) || is_in_loop(owner);
  }

  /// Fewer units are better if that makes accesses consecutive, as in a cube of 16 by 16, or keeps the code short.
  void choose_sizes() {
    constexpr u32 least = 4, max_vectors = 3000;
    bool is_whole = false;
    u32 widest = 1;
    for (const ir::Node& node : function_.nodes()) {
      is_whole |= needs_whole_plane(node.op);
      if (node.op == Op::load || node.op == Op::store) {
        const ir::Type type = function_.type(node.operands[0]);
        widest = type.width > widest ? type.width : widest;
        granules_[roots_[node.operands[0].id]] |= bytes_of(type.scalar);
      }
    }
    lanes = function_.signature.target.simd_bytes() / 4;
    uniformity_ = std::make_unique<ir::Uniformity>(function_);
    if (lanes > least && has_wide_vectors()) lanes /= 2;
    if (is_whole) return;

    const u64 count = volume(function_.signature.geometry.units);
    u32 scattered = scattered_accesses(*uniformity_);
    for (u32 fewer = units / 2; fewer >= least; fewer /= 2) {
      const bool is_large = 2 * fewer * widest > 4 * lanes || function_.node_count() * 2 * fewer / lanes > max_vectors;
      const bool is_wanted = count <= fewer || (is_large && fewer >= lanes);
      if (!is_wanted && (scattered == 0 || 2 * fewer < lanes)) break;
      auto other = std::make_unique<ir::Uniformity>(function_, fewer);
      const u32 left = scattered_accesses(*other);
      if (is_wanted || left < scattered) units = fewer, scattered = left, uniformity_ = std::move(other);
    }
    lanes = lanes < units ? lanes : units;
  }

  /// Compilers split a sum that is wider than the registers, but do a comparison of that width lane by lane.
  bool has_wide_vectors() const {
    for (const ir::Node& node : function_.nodes()) {
      if (!info(node.op).is_lane_wise() || uniformity().is_even(node.result())) continue;
      const ir::Value last = node.operands.back();
      const Scalar type = function_.type(last).scalar;
      const bool is_split = node.op == Op::add || node.op == Op::sub || node.op == Op::mul || node.op == Op::cast ||
                            uniformity().is_even(node.operands[0]);
      if (type == Scalar::f64 || (bytes_of(type) == 8 && !is_split)) return true;
    }
    return false;
  }

  u32 scattered_accesses(const ir::Uniformity& spread) const {
    u32 count = 0;
    for (const ir::Node& node : function_.nodes()) count += node.op == Op::offset && !spread.is_even(node.operands[1]);
    return count;
  }

  /// Runs come from dividing an even value by a power of two, and last through lane-wise ops.
  void find_runs() {
    for (const ir::Node& node : function_.nodes()) {
      if (!info(node.op).is_lane_wise()) continue;
      u32 run = units;
      for (const ir::Value operand : node.operands) run = std::min(run, run_length(operand));
      runs_[node.result().id] = std::max(run, run_of_quotient(node));
    }
  }

  u32 run_of_quotient(const ir::Node& node) const {
    const ir::Value x = node.operands[0], y = node.operands.back();
    if ((node.op != Op::div && node.op != Op::shr) || !is_unsigned(function_.type(x).scalar) ||
        !function_.is_constant(y) || !uniformity().is_even(x)) {
      return 1;
    }
    const u64 constant = function_.constant_bits(y), stride = uniformity().stride(x);
    const u64 shift = node.op == Op::shr ? constant : std::has_single_bit(constant) ? std::countr_zero(constant) : 0;
    if (!std::has_single_bit(stride) || shift > uniformity().trailing_zeros(x)) return 1;
    return static_cast<u32>(std::clamp<u64>((u64{1} << shift) / stride, 1, units));
  }

  Facts survey(ir::RegionId region) {
    Facts all;
    const auto merge = [](Facts& into, Facts more) {
      into = {into.suspends || more.suspends,     into.has_barrier || more.has_barrier,
              into.has_atomic || more.has_atomic, into.exits || more.exits,
              into.thins || more.thins,           into.jumps || more.jumps};
    };
    for (const ir::NodeId id : function_.region(region).nodes) {
      const ir::Node& node = function_.node(id);
      const bool is_alone = volume(function_.signature.geometry.units) <= units;
      Facts& own = facts_[id];
      own = {.suspends =
                 (is_cube_barrier(node.op) && !is_alone) || node.op == Op::barrier_wait || node.op == Op::named_barrier,
             .has_barrier = is_cube_barrier(node.op),
             .has_atomic = is_atomic_read(node.op),
             .exits = node.op == Op::exit,
             .jumps = node.op == Op::break_ || node.op == Op::continue_};
      for (const ir::RegionId inner : node.regions) merge(own, survey(inner));
      own.thins |= own.exits && !node.regions.empty() && uniformity().parts_units(node);
      if (node.op == Op::loop) own.suspends |= may_wait(node), own.jumps = false;
      merge(all, own);
    }
    return all;
  }

  /// A value is flat, or in bits, if one that it is made from is. Gives whether that has changed any.
  bool find_forms(ir::RegionId region, const ir::Node* loop) {
    bool has_changed = false;
    const auto follow = [&](ir::Value value, Form wanted) {
      if (forms_[value.id] != Form::split || (wanted != Form::flat && wanted != Form::bits)) return;
      if (wanted == Form::bits && function_.type(value) != ir::boolean) return;
      forms_[value.id] = wanted, has_changed = true;
    };
    const auto pass = [&](const ir::Node& from, ir::Values to) {
      for (u32 i = 0; i < to.size(); ++i)
        follow(to[i], function_.type(to[i]) == ir::boolean ? Form::bits : form(from.operands[i]));
    };
    for (const ir::NodeId id : function_.region(region).nodes) {
      const ir::Node& node = function_.node(id);
      if (node.op == Op::loop) pass(node, carried_arguments(function_, node));
      for (const ir::RegionId inner : node.regions)
        has_changed |= find_forms(inner, node.op == Op::loop ? &node : loop);
      if (node.op == Op::yield) pass(node, function_.node(function_.region(region).owner).results);
      if (node.op == Op::break_) pass(node, loop->results);
      if (node.op == Op::continue_) pass(node, carried_arguments(function_, *loop));
      if (node.op == Op::load && function_.type(node.result()).width > 1 && !is_interleaved(node.operands[0]))
        follow(node.result(), Form::flat);
      if (!info(node.op).is_lane_wise()) continue;
      const bool is_logic = node.op == Op::select || is_bitwise(node.op);
      for (const ir::Value operand : node.operands) {
        if (is_logic || form(operand) == Form::flat) follow(node.result(), form(operand));
      }
      if (is_comparison(node.op) && uniformity().is_even(node.operands[0]) && uniformity().is_even(node.operands[1])) {
        follow(node.result(), Form::bits);
      }
    }
    return has_changed;
  }

  /// Each turn of other gangs begins a new epoch, and so does a loop that holds one.
  void find_kept(ir::RegionId region) {
    for (const ir::NodeId id : function_.region(region).nodes) {
      const ir::Node& node = function_.node(id);
      for (const ir::Value operand : node.operands) use(operand);
      for (u32 i = 0; i < node.results.size(); ++i) epochs_[node.results[i].id] = epoch_;
      epoch_ += facts(node).suspends;
      // A wait tries again in a later epoch.
      if (node.regions.empty() && facts(node).suspends) {
        for (const ir::Value operand : node.operands) use(operand);
      }
      for (const ir::RegionId inner : node.regions) {
        const ir::Values arguments = function_.region(inner).arguments;
        for (u32 i = 0; i < arguments.size(); ++i)
          epochs_[arguments[i].id] = epoch_, is_kept_[arguments[i].id] = facts(node).suspends;
        find_kept(inner);
      }
    }
  }

  /// A pointer is worked out where it is used.
  void use(ir::Value value) {
    for (const ir::Node* step = &function_.definition(value); !function_.type(value).is_value();
         step = &function_.definition(value = step->operands[0])) {
      if (step->operands.empty()) return;
      if (step->operands.size() == 1) continue;
      use(step->operands[1]);
      use(displaced(step->operands[1]).first);
    }
    is_kept_[value.id] |= epochs_[value.id] != epoch_;
  }

  const ir::Function& function_;
  std::vector<ir::NodeId> roots_;
  std::unique_ptr<ir::Uniformity> uniformity_;
  std::vector<Form> forms_;
  std::vector<u32> epochs_;
  std::vector<u8> is_kept_;
  std::vector<Facts> facts_;
  std::vector<u8> granules_;  // by root: the sizes of its accesses' scalars, each a bit
  std::vector<u32> runs_;
  u32 epoch_ = 0, checks_ = 0, checks_in_loops_ = 0;
};

}  // namespace cube::codegen::cpu
