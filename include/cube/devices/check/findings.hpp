// What a launch on the `check` device did wrong, and the words for it.
#pragma once

#include <cube/devices/check/memory.hpp>
#include <cube/ir/analysis/fault_sites.hpp>
#include <cube/runtime/backend.hpp>
#include <cube/support/span.hpp>
#include <string>
#include <vector>

namespace cube::detail::check {

/// Each kind of finding is told once for each line, or pair of lines, at which it occurs.
class Findings {
 public:
  Findings(const ir::Function& function, const Layout& layout, const Invocation& invocation, const Memory& memory,
           const Clocks& clocks)
      : function_(function), layout_(layout), invocation_(invocation), memory_(memory), clocks_(clocks) {}

  /// Empty if there are none.
  [[gnu::cold]] std::string all() const {
    return keys_.size() > 1 ? text({keys_.size(), " findings:\n", messages_}) : messages_;
  }

  /// Ends the launch, as a failed check or assertion makes its results meaningless on any device.
  [[noreturn, gnu::cold]] void stop(const ir::FaultSite& site, u64 index, u64 size, u32 unit) const {
    throw Failure{invocation_.serial, invocation_.serial,
                  text({site.describe(function_.signature.name, index, size), " (", who(unit), ")",
                        keys_.empty() ? "" : "\nBefore that, the check device found this. ", all()}),
                  site.kind};
  }

  [[gnu::cold]] void out_of_bounds(const ir::Node& guard, u64 index, u64 size, u32 unit) {
    const bool is_unmaskable = guard.get<ir::CheckAttributes>().is_unmaskable;
    // A misaligned slice has no elements, which needs no finding of its own.
    if ((size == 0 && has_misaligned_) || !is_new(is_unmaskable ? Kind::alignment : Kind::bounds, guard, guard)) return;
    has_misaligned_ |= is_unmaskable;
    add({ir::FaultSite::of(function_, guard).describe(function_.signature.name, index, size), " (", who(unit), ")"});
  }

  /// A fault that needs no more than a sentence.
  [[gnu::cold]] void plain(const ir::Node& node, u32 unit, std::string_view what) {
    if (is_new(Kind::plain, node, node, what)) add({prefix(node), what, " (", who(unit), ")"});
  }

  [[gnu::cold]] void race(const u8* place, Visit earlier, const ir::Node& access, const Object& accessed, Visit now) {
    const ir::Node& other = function_.node(layout_.sites[earlier.site].first_access);
    if (!is_new(Kind::race, other, access)) return;
    const auto describe = [&](const ir::Node& node, const Object& object, Visit visit) {
      constexpr const char* verbs[] = {"read", "written", "read atomically", "written atomically"};
      return text({"\n  ", where(node), ": ", element(object, place < object.data ? 0 : place - object.data), " is ",
                   verbs[visit.kind < 4 ? visit.kind : visit.kind - 2], " by ", who(visit.unit, visit.time)});
    };
    add({prefix(access), "a data race, since nothing orders these two accesses:",
         describe(other, memory_.object_of(layout_.sites[earlier.site].root), earlier), describe(access, accessed, now),
         "\n  ",
         info(other.op).has(ir::trait::async) || info(access.op).has(ir::trait::async)
             ? "An asynchronous op lasts until its wait, and only the units that waited know that it has ended. Order "
               "the other access before its start, or after that wait, with a barrier"
             : race_remedy(earlier, now)});
  }

  /// `source` is the load or the shuffle that gave the value, and `detail` its offset or its lane.
  [[gnu::cold]] void undefined(const ir::Node& use, const ir::Node& source, u64 detail, u32 unit) {
    if (!is_new(Kind::undefined, source, source)) return;
    const std::string user = text({"\n  ", where(use), ": ", who(unit), " ", purpose(use)});
    if (source.op == ir::Op::shuffle) {
      return add({prefix(use), "use of a value from a lane that is not there:\n  ", where(source),
                  ": it was shuffled from unit ", detail,
                  " of the plane, which is absent, has exited or is in another ", "branch", user,
                  "\n  Test the source first, or let all units reach the shuffle"});
    }
    const Object& object = memory_.object_of(layout_.of(source).root);
    add({prefix(use), "use of uninitialized memory:\n  ", where(source), ": ", element(object, detail),
         " is read, and nothing has written it", user, "\n  ",
         object.node->op == ir::Op::buffer         ? "Write it first, or make the buffer with zeros() and not empty()"
         : object.node->op == ir::Op::shared_array ? "Write it first, with a sync_cube() between if another unit does"
                                                   : "Write it first"});
  }

  [[gnu::cold]] void unwritten(const ir::Node& node, const Object& object, u64 offset, u32 unit) {
    if (!is_new(Kind::undefined, node, node)) return;
    add({prefix(node), "use of uninitialized memory: ", element(object, offset), " is read by ", who(unit),
         ", and nothing has written it. Write it first; fill the padding of a tile with zeros"});
  }

  [[gnu::cold]] void unawaited(const ir::Node& access, bool writes, const ir::Node& flight, const Object& object,
                               u64 offset, u32 unit) {
    if (!is_new(Kind::unawaited, flight, access)) return;
    const bool is_stored = flight.op == ir::Op::tensor_store && object.node->op == ir::Op::buffer;
    add({prefix(access), "use of data whose asynchronous ", work_of(flight), " was not waited for:\n  ", where(flight),
         ": it is begun here\n  ", where(access), ": ", element(object, offset),
         writes ? " is written by " : " is read by ", who(unit), "\n  ",
         is_stored ? "What a tile store writes can only be used by a later launch" : wait_for(flight)});
  }

  [[gnu::cold]] void abandoned(const ir::Node& flight, u32 unit) {
    if (!is_new(Kind::unawaited, flight, flight)) return;
    add({prefix(flight), "this asynchronous ", work_of(flight), " of ", who(unit),
         " was not waited for before the end. ", wait_for(flight)});
  }

  [[gnu::cold]] void unfenced(const ir::Node& node, bool writes, const Object& object, u64 offset, u32 other,
                              bool has_written) {
    if (!is_new(Kind::plain, node, node)) return;
    const char* const earlier = has_written ? "write" : "read";
    add({prefix(node), "this asynchronous ", work_of(node), writes ? " may overtake" : " may not see", " the ", earlier,
         " of ", element(object, offset), " by unit ", other, ". Let that unit call fence_for_async() after the ",
         earlier, ", and before the barrier"});
  }

  /// `elsewhere` is where `absent` went instead: another barrier, what it did after this one, or what it left.
  [[gnu::cold]] void barrier(const ir::Node& barrier, u32 present, const ir::Node& elsewhere, u32 absent) {
    if (!is_new(Kind::barrier, barrier, elsewhere)) return;
    add({prefix(barrier), "a barrier that some live units do not reach:\n  ", where(barrier), ": ", who(present),
         " waits here\n  ", where(elsewhere), ": ", who(absent),
         &elsewhere == &barrier              ? " waits here in another round of the loop"
         : elsewhere.op == ir::Op::sync_cube ? " waits at another"
         : elsewhere.regions.empty()         ? " has gone on without it"
         : is_loop(elsewhere.op)             ? " has left this loop or this round of it"
                                             : " goes another way here",
         "\n  Move the ", is_cube_wide(barrier) ? "cube-wide operation" : "sync_cube()",
         " out of the branch or loop, or let the other units exit before it"});
  }

  [[gnu::cold]] void endless(const ir::Node& loop, u64 rounds, u64 budget, u32 unit) {
    keys_.push_back({});
    add({prefix(loop), "this loop does not end: ", who(unit), " has done ", rounds,
         " rounds, and the cube has used its ", "budget of ", budget,
         " steps. A unit cannot wait for its own plane, or for a cube that has not started. If ",
         "the loop is just long, raise CUBE_CHECK_STEPS"});
  }

  [[gnu::cold]] void not_finite(const ir::Node& node, Span<Number> operands, Number result, u32 unit) {
    if (std::exchange(has_not_finite_, true)) return;
    keys_.push_back({});
    std::string list;
    for (const Number operand : operands) append_item(list, {operand.to_text()});
    add({prefix(node), "the first NaN or infinity from finite operands: ", info(node.op).name, "(", list, ") gives ",
         result.to_text(), " (", who(unit), "). Keep the operands in range, or use a wider type"});
  }

 private:
  enum class Kind : u8 { once, bounds, alignment, plain, race, undefined, barrier, unawaited };

  struct Key {
    Kind kind = Kind::once;
    SourceLocation a = {}, b = {};
    std::string what = {};
  };

  bool is_new(Kind kind, const ir::Node& first, const ir::Node& second, std::string_view what = {}) {
    const SourceLocation a = first.location, b = second.location;
    u32& id = known_.find(ir::mix(static_cast<u64>(kind), a.line + b.line), [&](u32 known) {
      const Key& key = keys_[known];
      return key.kind == kind && key.what == what && ((key.a == a && key.b == b) || (key.a == b && key.b == a));
    });
    if (id != ir::no_id) return false;
    id = static_cast<u32>(keys_.size());
    keys_.push_back({kind, a, b, std::string(what)});
    return true;
  }

  void add(Pieces message) { append(messages_, {messages_.empty() ? "" : "\n", text(message)}); }

  std::string prefix(const ir::Node& node) const { return message_prefix(function_.signature.name, node.location); }
  static std::string where(const ir::Node& node) { return text({node.location.file, ":", node.location.line}); }

  std::string who(u32 unit, u64 time = ~u64{0}) const {
    const Dim3& cubes = invocation_.cubes;
    const u64 cube = clocks_.cube_at(time);
    if (cubes.y * cubes.z == 1) return text({"unit ", unit, " of cube ", cube});
    return text(
        {"unit ", unit, " of cube ", list_text({cube % cubes.x, cube / cubes.x % cubes.y, cube / cubes.x / cubes.y})});
  }

  std::string element(const Object& object, u64 offset) const {
    const ir::Node& root = *object.node;
    const u64 bytes = function_.type(root.result()).bytes();
    if (root.op == ir::Op::buffer) {
      const u32 parameter = root.get<ir::ArgumentAttributes>().parameter;
      const u32 struct_bytes = invocation_.arguments[parameter].struct_bytes;
      return text({"index ", offset / (struct_bytes != 0 ? struct_bytes : bytes), " of ",
                   argument_name(invocation_.arguments.begin(), parameter)});
    }
    const auto array = root.get<ir::ArrayAttributes>();
    const bool is_special = array.alignment != 0;
    if (object.bytes_per_unit != 0) offset %= object.bytes_per_unit;
    return text({"index ", offset / bytes / std::max<u64>(array.struct_elements, 1), " of the ",
                 root.op == ir::Op::shared_array ? (is_special ? "SharedTile" : "SharedMemory")
                 : is_special                    ? "Fragment"
                                                 : "LocalArray",
                 " from line ", root.location.line});
  }

  const char* race_remedy(Visit earlier, Visit now) const {
    if (earlier.touch() > Touch::write && now.touch() > Touch::write) return "Give both atomics Scope::device";
    if (earlier.time < clocks_.cube_began() && layout_.ordering == Ordering::atomics) {
      return "No barrier spans cubes. To pass data on, the unit that signals must release after the first access, and "
             "the one that sees the signal must acquire before the second, both with Scope::device. Or use atomics "
             "for both";
    }
    if (earlier.time < clocks_.cube_began()) {
      return "No barrier spans cubes. Give each cube its own elements, use atomics for both, or pass the data on with "
             "Order::release and Order::acquire";
    }
    if (earlier.time == now.time && earlier.site == now.site && earlier.kind == now.kind) {
      return "Let only one unit write each element, or use an atomic: atomic_store if all write the same value";
    }
    if (earlier.site == now.site && earlier.touch() <= Touch::write && now.touch() <= Touch::write &&
        earlier.kind != now.kind) {
      return "If several units update one element, use an atomic such as atomic_add. Otherwise split the line: read, "
             "sync_cube() or sync_plane(), write, and in a loop synchronize again";
    }
    return clocks_.plane_of(earlier.unit) == clocks_.plane_of(now.unit)
               ? "Put a sync_cube() between them, or use atomics for both. Even a plane's units need not run in step; "
                 "if no "
                 "other plane takes part, a sync_plane() is enough"
               : "Put a sync_cube() between them, or use atomics for both";
  }

  static const char* work_of(const ir::Node& flight) {
    return flight.op == ir::Op::group_mma || flight.op == ir::Op::group_mma_held ? "multiply" : "copy";
  }

  static const char* wait_for(const ir::Node& flight) {
    switch (flight.op) {
      case ir::Op::copy_async: return "Call commit_copies(), and wait_for_copies(n) with fewer groups left pending";
      case ir::Op::tensor_load: return "Let its barrier get all its arrivals, and wait for that phase";
      case ir::Op::tensor_store: return "Let the same unit call wait_for_stores(n) with fewer left pending";
      default: return "Call wait_for_multiplies(n) with fewer left pending";
    }
  }

  static const char* purpose(const ir::Node& use) {
    if (!use.regions.empty() || use.op == ir::Op::report) return "decides by it";
    if (info(use.op).has(ir::trait::tensor)) return "computes with it";
    if (use.op == ir::Op::print) return "prints it";
    if (use.op == ir::Op::guard_nonzero) return use.operands[0] == use.operands[1] ? "steps by it" : "divides by it";
    if (use.op == ir::Op::store || use.op == ir::Op::atomic_store) return "stores what it gave";
    return info(use.op).rule == ir::Rule::exchange ? "needs it for an atomic" : "indexes by it";
  }

  const ir::Function& function_;
  const Layout& layout_;
  const Invocation& invocation_;
  const Memory& memory_;
  const Clocks& clocks_;
  ir::HashTable known_;
  std::vector<Key> keys_;
  std::string messages_;
  bool has_misaligned_ = false, has_not_finite_ = false;
};

}  // namespace cube::detail::check
