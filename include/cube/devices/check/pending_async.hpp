// The accesses of asynchronous ops. Each is made at once, and its memory stays off limits until it has been waited for.
#pragma once

#include <cube/devices/check/cooperation.hpp>
#include <cube/ir/intrinsics/matrix.hpp>
#include <vector>

namespace cube::detail::check {

/// Some bytes that an op reads or writes for a unit.
struct Claim {
  const ir::Node* node;
  const Object* object;
  u64 offset;
  u32 bytes, unit;
  bool writes;
  u32 site = 0;
};

class FlightKeeper : public Cooperator {
 public:
  using Cooperator::Cooperator;

 protected:
  /// What pointer operand `k` of a unit points to. Its offset is past any end if the pointer is masked.
  Claim claim(const ir::Node& node, std::size_t k, u32 u, bool writes) {
    const ir::Value pointer = node.operands[k];
    const ir::NodeId root = machine.layout.root_of(pointer);
    return {&node,
            &machine.memory.object_of(root),
            machine.memory.offset_of(row(pointer)[u], root),
            function.type(pointer).bytes(),
            first_unit + u,
            writes,
            machine.layout.site_of(node, k)};
  }

  bool is_unmasked(ir::Value pointer, u32 u) {
    const bool is_checked = function.type(pointer).kind == ir::Kind::checked;
    return row(pointer)[u] != Memory::nowhere && (!is_checked || row(pointer, ir::checked_field::in_bounds)[u] != 0);
  }

  /// Checks an access, and gives its memory, or null if it is out of bounds. One that goes through the asynchronous
  /// proxy `needs_fence` after ordinary accesses, unless both only read.
  [[gnu::cold]] u8* begin_access(const Claim& access, bool needs_fence = false) {
    const Object& object = *access.object;
    const ir::Node& node = *access.node;
    if (access.offset > object.bytes || access.bytes > object.bytes - access.offset) {
      machine.findings.plain(node, access.unit, "an access is out of the bounds of its memory");
      return nullptr;
    }
    if (object.node->op != Op::local_array) last_access = &node, last_unit = access.unit;
    for (const Flight& flight : flights_of(object, access.offset, access.bytes)) {
      if (!needs_fence) break;
      if (!is_fenced(flight.last_write, access.unit))
        machine.findings.unfenced(node, access.writes, object, access.offset, flight.last_write.unit, true);
      if (access.writes && !is_fenced(flight.last_read, access.unit))
        machine.findings.unfenced(node, true, object, access.offset, flight.last_read.unit, false);
    }
    if (object.flights != nullptr) mind_flights(node, object, access.offset, access.bytes, access.unit, access.writes);
    note_visit(access);
    for (u64 at = access.offset; object.written != nullptr && at < access.offset + access.bytes; ++at) {
      if (access.writes) {
        object.written->add(object.start + at, 1);
      } else if (!object.written->has(object.start + at, 1)) {
        machine.findings.unwritten(node, object, at, access.unit);
        break;
      }
    }
    return object.data + access.offset;
  }

  /// The access is not over yet.
  [[gnu::cold]] static void take_off(const Claim& access) {
    for (Flight& flight : flights_of(*access.object, access.offset, access.bytes)) {
      ++(access.writes ? flight.writes : flight.reads);
      flight.node = access.node->id;
      if (access.writes && access.node->op != Op::copy_async) flight.last_write = flight.last_read = {};
    }
  }

  /// It is over, and others may know that only through its unit.
  [[gnu::cold]] void land(const Claim& access) {
    for (Flight& flight : flights_of(*access.object, access.offset, access.bytes)) {
      --(access.writes ? flight.writes : flight.reads);
      if (access.writes && access.node->op == Op::copy_async) flight.last_write = {++machine.access_count, access.unit};
    }
    note_visit(access);
  }

  /// It lands when the group that its unit commits next is waited for.
  void enqueue(ir::Queue queue, const Claim& access) {
    take_off(access);
    Pending& pending = queues_[static_cast<int>(queue)];
    pending.claims.push_back({access, pending.committed[access.unit % plane_dim]});
  }

  void commit(ir::Queue queue) {
    for_each_unit(active, [&](u32 u) { ++queues_[static_cast<int>(queue)].committed[u]; });
  }

  [[gnu::cold]] void wait(ir::Queue queue, u64 left) {
    Pending& pending = queues_[static_cast<int>(queue)];
    std::erase_if(pending.claims, [&](const Queued& queued) {
      const u32 u = queued.access.unit % plane_dim;
      const bool is_over = (active >> u & 1) != 0 && queued.group + left < pending.committed[u];
      if (is_over) land(queued.access);
      return is_over;
    });
  }

  /// A copy that nobody waits for does no harm. The others would go on using memory that another cube may get.
  [[gnu::cold]] void abandon_flights() {
    for (const ir::Queue queue : {ir::Queue::stores, ir::Queue::multiplies}) {
      for (const Queued& queued : queues_[static_cast<int>(queue)].claims)
        machine.findings.abandoned(*queued.access.node, queued.access.unit);
    }
    for (Pending& pending : queues_) pending.claims.clear();
  }

  /// Whether all the units of a full plane are here. If not, that is a finding.
  [[gnu::cold]] bool is_whole_plane(const ir::Node& node) {
    if (active != function.full_mask()) {
      machine.findings.plain(node, unit_of(active),
                             text({"all ", plane_dim,
                                   " units of a plane must do this together, and only some are here. Branch by "
                                   "plane_pos(), let no unit exit before it, and give the cube a multiple of ",
                                   plane_dim, " units"}));
    }
    return active == function.full_mask();
  }

 private:
  struct Queued {
    Claim access;
    u64 group;
  };
  struct Pending {
    std::vector<Queued> claims;
    u64 committed[max_plane_dim] = {};
  };

  /// Whether `unit` has had a fence since, or knows of one that the unit of the access has had.
  bool is_fenced(Flight::Access earlier, u32 unit) const {
    if (earlier.number == 0) return true;
    const std::vector<Machine::Fence>&own = machine.proxy_fences[unit], &others = machine.proxy_fences[earlier.unit];
    if (!own.empty() && own.back().number > earlier.number) return true;
    for (std::size_t next = others.size(); next > 0 && others[next - 1].number > earlier.number; --next) {
      if (machine.clocks.is_before(others[next - 1].time, earlier.unit, unit)) return true;
    }
    return false;
  }

  void note_visit(const Claim& access) {
    if (access.object->cells == nullptr) return;
    visit(*access.node, *access.object, access.site, access.unit, access.offset, access.bytes,
          access.writes ? Touch::write : Touch::read);
  }

  Pending queues_[3];
};

}  // namespace cube::detail::check
