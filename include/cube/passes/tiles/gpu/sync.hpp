// Places barriers and waits: only where an access conflicts with one that no barrier has followed yet.
#pragma once

#include <cube/passes/tiles/arena.hpp>
#include <cube/passes/tiles/gpu/plan.hpp>
#include <deque>
#include <functional>
#include <optional>
#include <vector>

namespace cube::ir::tiles::gpu {

inline void wait_for_groups(const Code& code, Queue queue, u32 pending) {
  const u32 max_pending = queue == Queue::multiplies ? 7 : 63;
  code.builder.add(Op::wait_group, {}, QueueAttributes{queue, static_cast<u8>(std::min(pending, max_pending))});
}

/// The wgmmas in flight. Each is waited for only when its result is needed, so that other work overlaps it.
class Multiplies {
 public:
  explicit Multiplies(const Code& code) : code_(code) {}

  /// The result of a dot is on its way in so many commit groups.
  void add(Value tile, u32 groups) { queue_.push_back({tile, groups}); }

  /// Does something once all that is in flight now has finished.
  void then(std::function<void()> action) {
    if (queue_.empty()) return action();
    queue_.back().actions.push_back(std::move(action));
  }

  void finish(Value tile) {
    const auto found = std::ranges::find(queue_, tile, &Dot::tile);
    if (found == queue_.end()) return;
    u32 later = 0;
    for (auto other = found + 1; other != queue_.end(); ++other) later += other->groups;
    wait_for_groups(code_, Queue::multiplies, later);
    for (auto count = found - queue_.begin(); count >= 0; --count) {
      for (const std::function<void()>& action : queue_.front().actions) action();
      queue_.pop_front();
    }
  }

  void finish_all() {
    if (!queue_.empty()) finish(queue_.back().tile);
  }

 private:
  struct Dot {
    Value tile;
    u32 groups;
    std::vector<std::function<void()>> actions = {};
  };

  const Code& code_;
  std::deque<Dot> queue_;
};

/// An access to a part of the arena, or to any part of a buffer or an array.
struct Access {
  static constexpr NodeId arena = no_id, aliased_buffers = no_id - 1, all_memory = no_id - 2;

  NodeId memory = arena;
  ByteRange range = {0, ~u64{0}};
  bool writes = false;
  std::optional<Update> commutes_with = {};  ///< of an atomic whose order among its like makes no difference
  bool is_unit_level = false;  ///< The author knows which unit makes it, and orders it against others of its kind.

  static Access read_of_whole_arena() { return {}; }

  bool conflicts_with(const Access& other) const {
    const bool is_same_memory = memory == other.memory || (memory == all_memory && other.memory != arena) ||
                                (other.memory == all_memory && memory != arena);
    return is_same_memory && range.overlaps(other.range) && (writes || other.writes) &&
           !(commutes_with && commutes_with == other.commutes_with) && !(is_unit_level && other.is_unit_level);
  }
  bool operator==(const Access&) const = default;
};

inline std::optional<Update> commuting_update(const TileGraph& graph, const Node& node) {
  if (node.op != Op::atomic_update || graph.used.contains(node.result().id)) return {};
  const Update update = node.get<AtomicAttributes>().update;
  return update != Update::exchange ? std::optional(update) : std::nullopt;
}

/// The accesses of a node, and of those in it, to memory that another unit may write.
inline std::vector<Access> accesses_of(const TileGraph& graph, const Node& statement) {
  const Function& function = graph.function;
  std::vector<Access> accesses;
  for_each_nested(function, statement, [&](const Node& node) {
    const auto add = [&](Access access) {
      access.is_unit_level = !graph.is_in_tile_op(node);
      if (std::ranges::find(accesses, access) == accesses.end()) accesses.push_back(access);
    };
    // An acquire or a release stands for the accesses of the whole cube.
    if (info(node.op).family == Family::atomic && node.get<AtomicAttributes>().order != Order::relaxed)
      add({.memory = Access::all_memory, .writes = true});
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      const bool writes = writes_through(function, node, i);
      if (!writes && !reads_through(function, node, i)) continue;
      const Node& root = graph.root_of(node.operands[i]);
      if (root.op == Op::local_array || is_read_only(function, root)) continue;
      const bool is_aliased =
          root.op == Op::buffer && function.signature.parameters[root.get<ArgumentAttributes>().parameter].aliased;
      add({.memory = is_aliased ? Access::aliased_buffers : root.id,
           .writes = writes,
           .commutes_with = commuting_update(graph, node)});
    }
  });
  return accesses;
}

class Synchronizer {
 public:
  Synchronizer(const Code& code, const Plan& plan, Multiplies& multiplies)
      : code_(code), plan_(plan), multiplies_(multiplies) {}

  /// Orders these accesses, which come next, after those that they conflict with.
  void before(Span<Access> accesses) {
    order(accesses);
    add(accesses);
  }

  void order(Span<Access> accesses) {
    const auto conflicts = [&](const Access& next) {
      return std::ranges::any_of(unordered_, [&](const Access& earlier) { return next.conflicts_with(earlier); });
    };
    if (std::ranges::any_of(accesses, conflicts)) barrier();
  }

  void add(Span<Access> accesses) {
    for (const Access& access : accesses) {
      if (std::ranges::find(unordered_, access) == unordered_.end()) unordered_.push_back(access);
    }
  }

  void barrier() {
    multiplies_.finish_all();
    if (groups_after_copy_) wait_for_copies(*std::exchange(groups_after_copy_, std::nullopt));
    if (plan_.has_producer) {
      code_.builder.add(Op::named_barrier, {code_.word(1)}, BarrierAttributes{.arrivals = plan_.units.count()});
    } else {
      code_.builder.add(Op::sync_cube, {});
    }
    unordered_.clear();
  }

  /// Before a branch or a loop, so that the code in it can read the arena without a barrier of its own.
  void publish_arena() {
    if (std::ranges::any_of(unordered_, [](const Access& each) { return each.memory == Access::arena && each.writes; }))
      barrier();
  }

  /// An iteration follows all that the one before it has done.
  void begin_loop(Span<Access> accesses) {
    add(accesses);
    add({Access::read_of_whole_arena()});
  }

  /// Each arm starts from the state before its branch, and what follows the branch from that of any arm.
  void in_region(const Node& owner, RegionId region, FunctionRef<void()> lower) {
    if (region == owner.regions[0]) before_arms_.push_back(unordered_);
    const std::vector<Access> after_other_arms = std::exchange(unordered_, before_arms_.back());
    lower();
    if (is_loop(owner.op)) unordered_.clear();
    add(after_other_arms);
    if (region == owner.regions.back()) before_arms_.pop_back();
  }

  /// Before a jump, since the code that it leads to does not know of these copies, and may reuse their memory.
  void finish_copies() {
    if (groups_after_copy_) barrier();
  }

  /// A group of cp.async that belongs to no pipeline is waited for at the next barrier.
  void commit_copies(bool is_pipelined) {
    code_.builder.add(Op::commit_group, {}, QueueAttributes{.queue = Queue::copies});
    if (groups_after_copy_) ++*groups_after_copy_;
    if (!is_pipelined) groups_after_copy_ = 0;
  }

  void wait_for_copies(u32 pending) const {
    wait_for_groups(code_, Queue::copies, pending);
    fence_for_groups();
  }

  /// Makes this unit's writes to shared memory visible to wgmma.
  void fence_for_groups() const {
    if (plan_.has_groups) code_.builder.add(Op::proxy_fence, {});
  }

  /// The parts of the arena that cannot be written without a barrier, if it is known which they are.
  std::vector<ByteRange> busy_ranges() const {
    std::vector<ByteRange> ranges;
    for (const Access& access : unordered_) {
      if (access == Access::read_of_whole_arena()) return {};
      if (access.memory == Access::arena) ranges.push_back(access.range);
    }
    return ranges;
  }

 private:
  const Code& code_;
  const Plan& plan_;
  Multiplies& multiplies_;
  std::vector<Access> unordered_;                 // all since the last barrier, on any path to here
  std::vector<std::vector<Access>> before_arms_;  // of the branches and loops around this place
  std::optional<u32> groups_after_copy_;
};

}  // namespace cube::ir::tiles::gpu
