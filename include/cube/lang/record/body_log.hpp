// Notes which part of a trace each body of a branch or a loop recorded, and can have bodies skipped or repeated.
#pragma once

#include <cube/core/location.hpp>
#include <cube/ir/function.hpp>
#include <cube/support/span.hpp>
#include <utility>
#include <vector>

namespace cube::detail {

/// The bodies that a trace does not run exactly once. By default there are none.
struct BodyPlan {
  /// Skips the bodies inside this many others whose number there, counted in order, has `bits` under `mask`.
  u32 depth = ir::no_id, mask = 0, bits = 0;
  /// Runs the body of each loop twice, except during the second round of another.
  bool repeats_loops = false;
  /// Skips the branches among the first `branch_count` bodies at this depth, and every branch that lies deeper.
  u32 branch_depth = ir::no_id, branch_count = ~u32{0};
  /// Stops doing so after this many bodies.
  u32 limit = ~u32{0};
};

class BodyLog {
 public:
  /// A body is `begin` or `skip`, then `repeat` if it has a second round, then `end`.
  enum class Kind : u8 { begin, skip, repeat, end };
  struct Event {
    Kind kind;
    ir::NodeId position;  ///< the number of nodes before it
  };

  explicit BodyLog(const BodyPlan& plan = {}) : plan_(plan) {}

  /// Gives whether to run the body.
  bool begin(ir::NodeId position, SourceLocation at, bool is_loop) {
    const std::size_t depth = open_.size();
    if (depth == counts.size()) counts.push_back(0);
    const u32 number = counts[depth]++;
    const bool is_picked = depth == plan_.depth && (number & plan_.mask) == plan_.bits;
    const bool is_held_back = depth == plan_.branch_depth ? number < plan_.branch_count : depth > plan_.branch_depth;
    const bool skips = altered < plan_.limit && (is_picked || (is_held_back && !is_loop));
    const bool repeats = altered < plan_.limit && is_loop && plan_.repeats_loops && !is_repeating_;
    if (skips || repeats) ++altered, last_altered = at;
    has_loops |= is_loop;
    open_.push_back(repeats ? Round::first : Round::only);
    events.push_back({skips ? Kind::skip : Kind::begin, position});
    return !skips;
  }

  /// Gives whether to run the body once more, and then call this again.
  bool end(ir::NodeId position) {
    const Round round = std::exchange(open_.back(), Round::second);
    if (round != Round::only) is_repeating_ = round == Round::first;
    if (round != Round::first) open_.pop_back();
    events.push_back({round == Round::first ? Kind::repeat : Kind::end, position});
    return round == Round::first;
  }

  std::vector<Event> events;
  std::vector<u32> counts;  ///< of the bodies at each depth
  bool has_loops = false;
  u32 altered = 0;  ///< how many were skipped or repeated
  SourceLocation last_altered;

 private:
  enum class Round : u8 { only, first, second };

  BodyPlan plan_;
  std::vector<Round> open_;
  bool is_repeating_ = false;
};

}  // namespace cube::detail
