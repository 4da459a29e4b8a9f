// Collects what a launch on the `check` device did wrong, and words the message for each kind of finding.
#pragma once

#include <algorithm>
#include <cube/devices/check/kernel_facts.hpp>
#include <cube/devices/check/memory/address_space.hpp>
#include <cube/ir/analysis/fault_sites.hpp>
#include <cube/runtime/backend.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace cube::detail::check {

/// Each kind of finding is reported once for each line, or pair of lines, at which it occurs. The launch goes on.
class Findings {
 public:
  Findings(const ir::Function& function, const KernelFacts& facts, const Invocation& invocation,
           const AddressSpace& memory, const Clocks& clocks)
      : function_(function), facts_(facts), invocation_(invocation), memory_(memory), clocks_(clocks) {}

  void throw_if_any() const {
    if (count_ != 0) throw Failure{invocation_.serial, invocation_.serial, summary(), ir::FaultKind::check_error};
  }

  /// Ends the launch at a failed bounds check or assertion, after which its results are meaningless on any device.
  [[noreturn, gnu::cold]] void throw_fault(const ir::Node& check, u64 index, u64 size, u32 unit) const {
    throw Failure{invocation_.serial, invocation_.serial,
                  text({describe_fault(check, index, size, unit),
                        count_ == 0 ? "" : "\nBefore that, the check device found this. ", summary()}),
                  ir::FaultSite::of(function_, check).kind};
  }

  [[gnu::cold]] void out_of_bounds(const ir::Node& guard, u64 index, u64 size, u32 unit) {
    // A misaligned slice is left with no elements, and the accesses to it need no findings of their own.
    if (size == 0 && has_misaligned_) return;
    const bool is_misaligned = guard.get<ir::CheckAttributes>().is_unmaskable;
    if (!is_new(is_misaligned ? Kind::alignment : Kind::bounds, guard, guard)) return;
    has_misaligned_ |= is_misaligned;
    add({describe_fault(guard, index, size, unit)});
  }

  [[gnu::cold]] void outside_memory(const ir::Node& access, u32 unit) {
    misuse(access, unit, "an access is out of the bounds of its memory");
  }

  /// A finding whose message needs no values but the unit. That is of the cube that ran at `time`.
  [[gnu::cold]] void misuse(const ir::Node& node, u32 unit, std::string_view what, u64 time = ~u64{0}) {
    if (is_new(Kind::misuse, node, node, what)) add({prefix(node), what, " (", unit_name(unit, time), ")"});
  }

  /// An access to the shared memory of the cube at `rank` in the cluster, which may not be running.
  [[gnu::cold]] void absent_cube(const ir::Node& node, u32 unit, u64 time, u32 rank, bool has_started) {
    if (!is_new(Kind::misuse, node, node, has_started ? "exited" : "started")) return;
    add({prefix(node), unit_name(unit, time), " reaches the shared memory of the cube at position ", rank,
         " of its cluster, which ",
         has_started ? "may have exited. Let that cube wait for the access before it ends, with a sync_cluster() or at "
                       "a Barrier"
                     : "may not have started. Put a sync_cluster() before the first such access"});
  }

  [[gnu::cold]] void data_race(const u8* address, AccessRecord earlier, const Access& access, AccessRecord now) {
    const KernelFacts::Site& site = facts_.sites[earlier.site];
    const ir::Node &first = function_.node(site.first_access), &second = *access.node;
    if (!is_new(Kind::race, first, second)) return;
    const auto describe = [&](const ir::Node& node, const MemoryObject& object, AccessRecord record) {
      return text({detail_line(node), element_name(object, address < object.data ? 0 : address - object.data),
                   is_write(record.kind()) ? " is written" : " is read", is_atomic(record.kind()) ? " atomically" : "",
                   " by ", unit_name(record.unit, record.time)});
    };
    add({prefix(second), "a data race, since nothing orders these two accesses:",
         describe(first, memory_.object_of(site.root), earlier), describe(second, *access.object, now), "\n  ",
         info(first.op).has(ir::trait::async) || info(second.op).has(ir::trait::async)
             ? "An asynchronous op lasts until its wait, and only the units that waited know that it has ended. Order "
               "the other access before its start, or after that wait, with a barrier"
             : race_remedy(earlier, now),
         is_from_peer(earlier)
             ? "\n  The cubes are of one cluster. An arrival with Order::relaxed orders only the accesses to tiles"
             : ""});
  }

  /// `source` is the load or the shuffle that gave the value, and `position` is the offset or the unit that it read.
  [[gnu::cold]] void undefined_value(const ir::Node& use, const ir::Node& source, u64 position, u32 unit) {
    if (!is_new(Kind::undefined, source, source)) return;
    const std::string usage = text({detail_line(use), unit_name(unit), " ", describe_use(use), "\n  "});
    if (source.op == ir::Op::shuffle) {
      return add({prefix(use), "use of a value from a lane that is not there:", detail_line(source),
                  "it was shuffled from unit ", position,
                  " of the plane, which is absent, has exited or is in another branch", usage,
                  "Test the source first, or let all units reach the shuffle"});
    }
    const MemoryObject& object = memory_.object_of(facts_.root_of(source.operands[0]));
    add({prefix(use), "use of uninitialized memory:", detail_line(source), element_name(object, position),
         " is read, and nothing has written it", usage,
         object.root->op == ir::Op::buffer ? "Write it first, or make the buffer with zeros() and not empty()"
         : object.root->op == ir::Op::shared_array
             ? clocks_.has_clusters()
                   ? "Write it first, with a sync_cube() or a sync_cluster() between if another unit does"
                   : "Write it first, with a sync_cube() between if another unit does"
             : "Write it first"});
  }

  /// A tensor op uses what it reads at once, so the read itself is the finding.
  [[gnu::cold]] void uninitialized_read(const Access& access, u64 offset) {
    if (!is_new(Kind::undefined, *access.node, *access.node)) return;
    add({prefix(*access.node), "use of uninitialized memory: ", element_name(*access.object, offset), " is read by ",
         unit_name(access.unit),
         ", and nothing has written it. Write it first; fill the padding of a tile with zeros"});
  }

  [[gnu::cold]] void unawaited(const Access& access, ir::NodeId pending_op) {
    const ir::Node& pending = function_.node(pending_op);
    if (!is_new(Kind::unawaited, pending, *access.node)) return;
    const bool is_stored = pending.op == ir::Op::tensor_store && access.object->root->op == ir::Op::buffer;
    add({prefix(*access.node), "use of data whose asynchronous ", async_noun(pending),
         " was not waited for:", detail_line(pending), "it is begun here", detail_line(*access.node),
         element_name(*access.object, access.offset), access.writes() ? " is written by " : " is read by ",
         unit_name(access.unit), "\n  ",
         is_stored ? "What a tile store writes can only be used by a later launch" : wait_remedy(pending)});
  }

  [[gnu::cold]] void never_awaited(const Access& pending) {
    const ir::Node& node = *pending.node;
    if (!is_new(Kind::unawaited, node, node)) return;
    add({prefix(node), "this asynchronous ", async_noun(node), " of ", unit_name(pending.unit),
         " was not waited for before the end. ", wait_remedy(node)});
  }

  [[gnu::cold]] void missing_proxy_fence(const Access& access, u32 earlier_unit, bool earlier_writes) {
    const ir::Node& node = *access.node;
    if (!is_new(Kind::misuse, node, node)) return;
    const char* const earlier = earlier_writes ? "write" : "read";
    add({prefix(node), "this asynchronous ", async_noun(node), access.writes() ? " may overtake" : " may not see",
         " the ", earlier, " of ", element_name(*access.object, access.offset), " by unit ", earlier_unit,
         ". Let that unit call fence_for_async() after the ", earlier, ", and before the barrier"});
  }

  /// `elsewhere` shows where the unit `absent` is instead: at another barrier, at an access after this one, or outside
  /// a branch or loop around this one. `absent` is of the cube that ran at `time`.
  [[gnu::cold]] void divergent_barrier(const ir::Node& barrier, u32 present, const ir::Node& elsewhere, u32 absent,
                                       u64 time = ~u64{0}) {
    if (!is_new(Kind::barrier, barrier, elsewhere)) return;
    add({prefix(barrier), "a barrier that some live units do not reach:", detail_line(barrier), unit_name(present),
         " waits here", detail_line(elsewhere), unit_name(absent, time),
         &elsewhere == &barrier          ? " waits here in another round of the loop"
         : is_cube_barrier(elsewhere.op) ? " waits at another"
         : elsewhere.regions.empty()     ? " has gone on without it"
         : is_loop(elsewhere.op)         ? " has left this loop or this round of it"
                                         : " goes another way here",
         "\n  Move the ",
         is_cube_wide(barrier)                ? "cube-wide operation"
         : barrier.op == ir::Op::sync_cluster ? "sync_cluster()"
                                              : "sync_cube()",
         " out of the branch or loop, or let the other units exit before it"});
  }

  [[gnu::cold]] void endless_loop(const ir::Node& loop, u64 iterations, u64 budget, u32 unit) {
    add({prefix(loop), "this loop does not end: ", unit_name(unit), " has done ", iterations,
         " rounds, and the cube has used its budget of ", budget,
         " steps. A unit cannot wait for its own plane, or for a cube that has not started. ",
         "If the loop is just long, raise CUBE_CHECK_STEPS"});
  }

  /// Only the first of a launch is reported.
  [[gnu::cold]] void not_finite(const ir::Node& node, Span<Number> operands, Number result, u32 unit) {
    if (std::exchange(has_not_finite_, true)) return;
    std::string list;
    for (const Number operand : operands) append_item(list, {operand.to_text()});
    add({prefix(node), "the first NaN or infinity from finite operands: ", info(node.op).name, "(", list, ") gives ",
         result.to_text(), " (", unit_name(unit), "). Keep the operands in range, or use a wider type"});
  }

 private:
  enum class Kind : u8 { bounds, alignment, misuse, race, undefined, barrier, unawaited };

  struct Key {
    Kind kind;
    SourceLocation a, b;  // in either order
    std::string what;
  };

  bool is_new(Kind kind, const ir::Node& first, const ir::Node& second, std::string_view what = {}) {
    const SourceLocation a = first.location, b = second.location;
    u32& id = key_ids_.find(ir::mix(static_cast<u64>(kind), a.line + b.line), [&](u32 known) {
      const Key& key = keys_[known];
      return key.kind == kind && key.what == what && ((key.a == a && key.b == b) || (key.a == b && key.b == a));
    });
    if (id != ir::no_id) return false;
    id = static_cast<u32>(keys_.size());
    keys_.push_back({kind, a, b, std::string(what)});
    return true;
  }

  void add(TextParts message) { append(messages_, {count_++ == 0 ? "" : "\n", text(message)}); }
  std::string summary() const { return count_ > 1 ? text({count_, " findings:\n", messages_}) : messages_; }

  std::string prefix(const ir::Node& node) const { return message_prefix(function_.signature.name, node.location); }
  static std::string detail_line(const ir::Node& node) {
    return text({"\n  ", node.location.file, ":", node.location.line, ": "});
  }

  std::string describe_fault(const ir::Node& check, u64 index, u64 size, u32 unit) const {
    const ir::FaultSite site = ir::FaultSite::of(function_, check);
    return text({site.describe(function_.signature.name, index, size), " (", unit_name(unit), ")"});
  }

  /// Without a `time`, the unit is of the cube that is running.
  std::string unit_name(u32 unit, u64 time = ~u64{0}) const {
    const Dim3& cubes = invocation_.cubes;
    const auto [x, y, z] = coordinates_of(clocks_.cube_at(time), cubes);
    return text({"unit ", unit, " of cube ", cubes.y * cubes.z == 1 ? text({x}) : list_text({x, y, z})});
  }

  std::string element_name(const MemoryObject& object, u64 offset) const {
    const ir::Node& root = *object.root;
    const u64 bytes = function_.type(root.result()).bytes();
    if (root.op == ir::Op::buffer) {
      const u32 parameter = root.get<ir::ArgumentAttributes>().parameter;
      const u32 struct_bytes = invocation_.arguments[parameter].struct_bytes;
      return text({"index ", offset / (struct_bytes != 0 ? struct_bytes : bytes), " of ",
                   argument_name(invocation_.arguments.begin(), parameter)});
    }
    const auto array = root.get<ir::ArrayAttributes>();
    const bool is_for_tensor_cores = array.alignment != 0;
    const bool names_cube = clocks_.has_clusters() && root.op == ir::Op::shared_array && object.bytes != 0;
    const std::string owner = names_cube ? text({" at position ", object.rank_at(offset), " of the cluster"}) : "";
    offset = object.bytes_per_unit != 0 ? offset % object.bytes_per_unit : object.in_cube(offset, 0);
    return text({"index ", offset / bytes / std::max<u64>(array.struct_elements, 1), " of the ",
                 root.op == ir::Op::shared_array ? (is_for_tensor_cores ? "SharedTile" : "SharedMemory")
                                                 : (is_for_tensor_cores ? "Fragment" : "LocalArray"),
                 " from line ", root.location.line, owner});
  }

  bool is_from_peer(AccessRecord record) const {
    return record.time >= clocks_.cluster_start() && !clocks_.is_of_this_cube(record.time);
  }

  const char* race_remedy(AccessRecord earlier, AccessRecord now) const {
    if (is_atomic(earlier.kind()) && is_atomic(now.kind())) return "Give both atomics Scope::device";
    if (is_from_peer(earlier)) return "Put a sync_cluster() between them, or use atomics for both";
    if (earlier.time < clocks_.cluster_start()) {
      return facts_.synchronization == Synchronization::release_acquire
                 ? "No barrier spans cubes. To pass data on, the unit that signals must release after the first "
                   "access, and the one that sees the signal must acquire before the second, both with Scope::device. "
                   "Or use atomics for both"
                 : "No barrier spans cubes. Give each cube its own elements, use atomics for both, or pass the data on "
                   "with Order::release and Order::acquire";
    }
    if (earlier.site == now.site && earlier.kind() == now.kind() && earlier.time == now.time)
      return "Let only one unit write each element, or use an atomic: atomic_store if all write the same value";
    if (earlier.site == now.site && earlier.kind() != now.kind() && !is_atomic(earlier.kind()) &&
        !is_atomic(now.kind())) {
      return "If several units update one element, use an atomic such as atomic_add. Otherwise split the line: read, "
             "sync_cube() or sync_plane(), write, and in a loop synchronize again";
    }
    return clocks_.plane_of(earlier.unit) == clocks_.plane_of(now.unit)
               ? "Put a sync_cube() between them, or use atomics for both. Even a plane's units need not run in step; "
                 "if no other plane takes part, a sync_plane() is enough"
               : "Put a sync_cube() between them, or use atomics for both";
  }

  static const char* async_noun(const ir::Node& node) {
    return node.op == ir::Op::group_mma || node.op == ir::Op::group_mma_rs ? "multiply" : "copy";
  }

  static const char* wait_remedy(const ir::Node& pending) {
    switch (pending.op) {
      case ir::Op::copy_async: return "Call commit_copies(), and wait_for_copies(n) with fewer groups left pending";
      case ir::Op::tensor_load: return "Let its barrier get all its arrivals, and wait for that phase";
      case ir::Op::tensor_store: return "Let the same unit call wait_for_stores(n) with fewer left pending";
      default: return "Call wait_for_multiplies(n) with fewer left pending";
    }
  }

  static const char* describe_use(const ir::Node& use) {
    if (!use.regions.empty() || use.op == ir::Op::report) return "decides by it";
    if (info(use.op).has(ir::trait::tensor)) return "computes with it";
    if (use.op == ir::Op::print) return "prints it";
    if (use.op == ir::Op::guard_nonzero) return use.operands[0] == use.operands[1] ? "steps by it" : "divides by it";
    if (use.op == ir::Op::store || use.op == ir::Op::atomic_store) return "stores what it gave";
    return info(use.op).rule == ir::Rule::exchange ? "needs it for an atomic" : "indexes by it";
  }

  const ir::Function& function_;
  const KernelFacts& facts_;
  const Invocation& invocation_;
  const AddressSpace& memory_;
  const Clocks& clocks_;
  ir::HashTable key_ids_;
  std::vector<Key> keys_;
  std::string messages_;
  u32 count_ = 0;
  bool has_misaligned_ = false, has_not_finite_ = false;
};

}  // namespace cube::detail::check
