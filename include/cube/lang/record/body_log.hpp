// Logs which nodes each body of a branch or a loop recorded, and can skip or repeat bodies. The `check` device compares
// such traces to find host variables that a body changes.
#pragma once

#include <cube/core/location.hpp>
#include <cube/ir/function.hpp>
#include <cube/support/span.hpp>
#include <utility>
#include <vector>

namespace cube::detail {

/// Selects the bodies that a trace skips or repeats. By default it selects none. The depth of a body is the number of
/// bodies around it, and its index counts the bodies at that depth in order.
struct BodyPlan {
  /// Skips the bodies at `depth` for which `(index & mask) == bits`.
  u32 depth = ir::no_id, mask = 0, bits = 0;
  /// Runs the body of each loop twice, except during the second run of an enclosing loop.
  bool repeats_loops = false;
  /// Skips the branches among the first `branch_count` bodies at this depth, and every branch that lies deeper.
  u32 branch_depth = ir::no_id, branch_count = ~u32{0};
  /// At most this many bodies are skipped or repeated.
  u32 limit = ~u32{0};
};

class BodyLog {
 public:
  /// Each body logs `begin` or `skip`, then `repeat` if it runs a second time, and then `end`.
  enum class Kind : u8 { begin, skip, repeat, end };
  struct Event {
    Kind kind;
    ir::NodeId position;  ///< the number of nodes before it
  };

  explicit BodyLog(const BodyPlan& plan = {}) : plan_(plan) {}

  /// Returns whether to run the body.
  bool begin(ir::NodeId position, SourceLocation at, bool is_loop) {
    const std::size_t depth = open_.size();
    if (depth == counts.size()) counts.push_back(0);
    const u32 index = counts[depth]++;
    const bool matches_mask = depth == plan_.depth && (index & plan_.mask) == plan_.bits;
    const bool is_skipped_if_branch =
        depth == plan_.branch_depth ? index < plan_.branch_count : depth > plan_.branch_depth;
    const bool skips = altered < plan_.limit && (matches_mask || (is_skipped_if_branch && !is_loop));
    const bool repeats = altered < plan_.limit && is_loop && plan_.repeats_loops && !is_repeating_;
    if (skips || repeats) {
      ++altered;
      last_altered = at;
    }
    has_loops |= is_loop;
    open_.push_back(repeats ? Run::first : Run::only);
    events.push_back({skips ? Kind::skip : Kind::begin, position});
    return !skips;
  }

  /// Returns whether to run the body once more. If so, this must be called again afterwards.
  bool end(ir::NodeId position) {
    const Run run = std::exchange(open_.back(), Run::second);
    if (run != Run::only) is_repeating_ = run == Run::first;
    if (run != Run::first) open_.pop_back();
    events.push_back({run == Run::first ? Kind::repeat : Kind::end, position});
    return run == Run::first;
  }

  std::vector<Event> events;
  std::vector<u32> counts;  ///< of the bodies at each depth
  bool has_loops = false;
  u32 altered = 0;  ///< how many were skipped or repeated
  SourceLocation last_altered;

 private:
  enum class Run : u8 { only, first, second };

  BodyPlan plan_;
  std::vector<Run> open_;
  bool is_repeating_ = false;
};

}  // namespace cube::detail
