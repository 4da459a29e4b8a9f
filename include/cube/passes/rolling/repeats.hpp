// Finds the runs of nodes that repeat the same code with different constants, as an unrolled host loop leaves them.
#pragma once

#include <algorithm>
#include <cube/ir/hash_table.hpp>
#include <cube/passes/rolling/outline.hpp>
#include <numeric>
#include <tuple>
#include <vector>

namespace cube::ir::rolling {

/// What a loop may do that the unrolled code did not. Each allows those before it.
enum class Strategy : u8 {
  counter,  ///< compute integers from its counter, and read floats from a table
  tables,   ///< read integers from a table
  memory,   ///< keep in a local array what is still needed after the next iteration
};

/// Iteration 0 stays as it is, and gives the first values of what the loop carries. The loop replaces the others.
struct Repeat {
  u32 first, length;   ///< among the nodes of the region: where iteration 0 begins, and how many an iteration has
  u32 base, period;    ///< the same in positions
  u32 iterations = 0;  ///< of the loop

  u32 end() const { return first + (iterations + 1) * length; }
};

/// The value of a constant in iteration `iteration`, if it goes on as it does from iteration 1 to iteration 2.
inline u64 extrapolate(Scalar type, u64 first, u64 second, u32 iteration) {
  return canonical(type, first + (iteration - 1) * (second - first));
}

class RepeatFinder {
 public:
  /// An iteration has at least `min_period` positions, so that the loop's own cost is small and its loads can overlap.
  RepeatFinder(const Outline& outline, RegionId region, Strategy strategy, u32 min_period)
      : outline_(outline),
        function_(outline.function),
        nodes_(function_.region(region).nodes),
        strategy_(strategy),
        min_period_(min_period) {}

  /// Returns disjoint repeats in the order of the region. Those that save the most code are chosen first.
  std::vector<Repeat> run() {
    std::vector<Repeat> found;
    if (position(count()) - position(0) < (min_iterations + 1) * min_period_) return found;
    hash_nodes();
    is_taken_.resize(count());
    budget_ = i64{64} * (position(count()) - position(0));
    for (const Repeat& candidate : find_candidates()) {
      if (budget_ < 0) break;
      if (is_taken_[candidate.first] != 0 && is_taken_[candidate.end() - 1] != 0) continue;
      // The operands can differ where the code is alike, so one candidate may hold several repeats, or none.
      u32 misses = 0;
      for (u32 first = best_start(candidate);
           misses < 3 && first + min_iterations * candidate.length <= candidate.end();) {
        Repeat repeat{first, candidate.length, position(first), position(first + candidate.length) - position(first)};
        count_iterations(repeat);
        const bool is_long_enough = repeat.iterations >= min_iterations;
        misses = is_long_enough ? 0 : misses + 1;
        first = is_long_enough ? repeat.end() : first + repeat.length;
        if (!is_long_enough) continue;
        std::fill(is_taken_.begin() + repeat.first, is_taken_.begin() + repeat.end(), 1);
        found.push_back(repeat);
      }
    }
    std::ranges::sort(found, {}, &Repeat::first);
    return found;
  }

 private:
  static constexpr u32 min_iterations = 3;

  /// The number of the region's nodes, without the terminator.
  u32 count() const { return static_cast<u32>(nodes_.size() - 1); }
  u32 position(u32 index) const { return outline_.position(nodes_[index]); }

  void hash_nodes() {
    prefixes_ = {0};
    powers_ = {1};
    for (u32 index = 0; index < count(); ++index) {
      u64 hash = outline_.can_repeat(function_.node(nodes_[index])) ? 0 : index + 1;
      for (u32 inner = position(index); inner < position(index + 1); ++inner) {
        const Node& node = outline_.at(inner);
        hash = mix(mix(hash, u64{node.location.line} << 8 | static_cast<u64>(node.op)), node.attributes);
        for (std::size_t i = 0; i < node.operands.size(); ++i) {
          if (must_be_equal(node, i)) hash = mix(hash, function_.constant_bits(node.operands[i]));
        }
      }
      constexpr u64 radix = 0x9e3779b97f4a7c15;
      prefixes_.push_back(prefixes_.back() * radix + hash);
      powers_.push_back(powers_.back() * radix);
    }
  }

  bool must_be_equal(const Node& node, std::size_t operand) const {
    const Value value = node.operands[operand];
    return function_.is_constant(value) &&
           (function_.type(value).scalar == Scalar::boolean || outline_.wants_constant(node, operand));
  }

  /// Whether the `length` nodes from `first` on hash like those that follow them.
  bool seems_repeated(u32 first, u32 length) const {
    const auto hash = [&](u32 from) { return prefixes_[from + length] - prefixes_[from] * powers_[length]; };
    return first + 2 * length <= count() && hash(first) == hash(first + length);
  }

  /// Comparing only blocks that begin at a multiple of their length takes n log n steps for all lengths.
  std::vector<Repeat> find_candidates() const {
    std::vector<Repeat> candidates;
    for (u32 length = 1; (min_iterations + 1) * length <= count(); ++length) {
      for (u32 first = 0; first + 2 * length <= count();) {
        Repeat candidate{first, length, position(first), position(first + length) - position(first)};
        while (seems_repeated(first + candidate.iterations * length, length)) ++candidate.iterations;
        if (candidate.iterations + 1 >= min_iterations && candidate.period >= min_period_)
          candidates.push_back(candidate);
        first = candidate.end();
      }
    }
    const auto saved_nodes = [](const Repeat& r) { return i64{r.iterations - 1} * r.period; };
    std::ranges::sort(candidates, {}, [&](const Repeat& r) { return std::tuple(-saved_nodes(r), r.first, r.length); });
    return candidates;
  }

  /// An iteration should begin where few values are live, and must not begin in the middle of an access.
  u32 best_start(const Repeat& candidate) {
    const u32 period = candidate.period, length = candidate.length;
    budget_ -= period;
    std::vector<i64> changes(3 * period + 2);
    for (u32 index = candidate.first; index < candidate.first + 2 * length; ++index) {
      const Values results = function_.node(nodes_[index]).results;
      for (u32 k = 0; k < results.size() && position(index) < candidate.base + 2 * period; ++k) {
        const i64 weight = outline_.can_carry(results[k]) ? 1 : period;
        const u32 end = std::clamp(outline_.last_use(results[k]), position(index), position(index) + period);
        changes[position(index) - candidate.base + 1] += weight;
        changes[end - candidate.base + 1] -= weight;
      }
    }
    std::partial_sum(changes.begin(), changes.end(), changes.begin());
    const auto live = [&](u32 index) {
      return changes[std::min(position(index + length) - candidate.base, 3 * period)];
    };
    u32 best = candidate.first;
    for (u32 index = best; index < candidate.first + length; ++index) best = live(index) < live(best) ? index : best;
    return best >= length && seems_repeated(best - length, length) ? best - length : best;
  }

  void count_iterations(Repeat& repeat) {
    for (u32 iteration = 0; repeat.first + (iteration + 1) * repeat.length <= count(); ++iteration) {
      const u32 first = repeat.first + iteration * repeat.length, end = repeat.base + (iteration + 1) * repeat.period;
      if (position(first + repeat.length) != end || (iteration != 0 && !matches_first(repeat, iteration))) return;
      bool must_be_last = false;
      for (u32 index = first; index < first + repeat.length; ++index) {
        const Node& node = function_.node(nodes_[index]);
        if (is_taken_[index] != 0 || !outline_.can_repeat(node)) return;
        for (u32 k = 0; iteration != 0 && k < node.results.size(); ++k) {
          const u32 last_use = outline_.last_use(node.results[k]);
          if (last_use >= end && !outline_.can_carry(node.results[k])) return;
          must_be_last |= last_use >= end + repeat.period && strategy_ < Strategy::memory;
        }
      }
      repeat.iterations = iteration;
      if (must_be_last) return;
    }
  }

  /// Iteration 1 is compared with iteration 0 in its code, and each later one with iteration 1 in its operands too.
  bool matches_first(const Repeat& repeat, u32 iteration) {
    for (u32 k = 0; k < repeat.period; ++k, --budget_) {
      const Node& node = outline_.at(repeat.base + iteration * repeat.period + k);
      if (!is_similar(node, outline_.at(repeat.base + k))) return false;
      for (std::size_t i = 0; i < node.operands.size(); ++i) {
        if (!is_operand_reproduced(repeat, iteration, k, i)) return false;
      }
    }
    return true;
  }

  bool is_similar(const Node& a, const Node& b) const {
    if (a.op != b.op || a.attributes != b.attributes || a.location != b.location ||
        a.operands.size() != b.operands.size() || a.results.size() != b.results.size() ||
        a.regions.size() != b.regions.size()) {
      return false;
    }
    bool is_equal = true;
    for (std::size_t i = 0; i < a.operands.size(); ++i)
      is_equal &= function_.type(a.operands[i]) == function_.type(b.operands[i]);
    for (u32 i = 0; i < a.results.size(); ++i) is_equal &= function_.type(a.results[i]) == function_.type(b.results[i]);
    for (std::size_t i = 0; i < a.regions.size(); ++i)
      is_equal &= function_.region(a.regions[i]).labels == function_.region(b.regions[i]).labels;
    return is_equal;
  }

  /// Whether a loop made from iteration 1 would give this operand to the node `k` positions into `iteration`.
  bool is_operand_reproduced(const Repeat& repeat, u32 iteration, u32 k, std::size_t operand) const {
    const auto node_in = [&](u32 r) -> const Node& { return outline_.at(repeat.base + r * repeat.period + k); };
    const Value model = node_in(1).operands[operand], own = node_in(iteration).operands[operand];
    if (!function_.is_constant(model)) {
      const u32 defined_at = outline_.position(model);
      if (defined_at < repeat.base) return own == model;
      if (defined_at < repeat.base + repeat.period && !outline_.can_carry(model)) return false;
      return own == outline_.counterpart(model, (iteration - 1) * repeat.period);
    }
    if (own == model && (iteration == 1 || node_in(2).operands[operand] == model)) return true;
    if (!function_.is_constant(own) || must_be_equal(node_in(1), operand) || must_be_equal(node_in(iteration), operand))
      return false;
    const Scalar type = function_.type(own).scalar;
    const u64 second = function_.constant_bits(node_in(2).operands[operand]);
    return strategy_ >= Strategy::tables || is_float(type) ||
           function_.constant_bits(own) == extrapolate(type, function_.constant_bits(model), second, iteration);
  }

  const Outline& outline_;
  const Function& function_;
  Span<NodeId> nodes_;
  Strategy strategy_;
  u32 min_period_;
  std::vector<u64> prefixes_, powers_;  // of a rolling hash over the nodes
  std::vector<u8> is_taken_;
  i64 budget_ = 0;  // how many more nodes may be compared, which keeps the search linear
};

}  // namespace cube::ir::rolling
