// Runs asynchronous copies, and the barriers at which only some units wait.
#pragma once

#include <cube/devices/check/matrices.hpp>
#include <vector>

namespace cube::detail::check {

/// An mbarrier, or with `place` null a named barrier.
struct Meeting {
  /// A load for the current phase, or a wait for the one before. Either goes wrong if the phase ends first.
  struct Duty {
    const ir::Node* node;
    u64 time;
    u32 unit;
  };

  const u8* place;
  u64 name;
  u64 expected = 0, arrived = 0, phase = 0;
  std::vector<Claim> loads[2] = {};  ///< by the parity of the phase that they belong to
  std::vector<Duty> duties = {};     ///< that no arrival is known to follow yet
};

class AsyncUnit : public MatrixUnit {
 public:
  using MatrixUnit::MatrixUnit;

  /// Those of the cube that is running, which all its planes share.
  std::vector<Meeting>* meetings = nullptr;

 protected:
  /// False if the plane has to wait, and so must try again.
  [[gnu::cold]] bool try_tensor_op(const ir::Node& node) {
    if (info(node.op).has(ir::trait::convergent) && !is_whole_plane(node)) return true;
    switch (node.op) {
      case Op::mma: mma(node); break;
      case Op::load_matrices:
      case Op::store_matrices: move_matrices(node); break;
      case Op::group_mma:
      case Op::group_mma_held: group_mma(node); break;
      case Op::amx_multiply: for_each_unit(active, [&](u32 u) { amx_multiply(node, u); }); break;
      case Op::copy_async: copy(node); break;
      case Op::tensor_load:
      case Op::tensor_store: for_each_unit(active, [&](u32 u) { copy_box(node, u); }); break;
      case Op::commit_group: commit(node.get<ir::QueueAttributes>().queue); break;
      case Op::wait_group: {
        const auto [queue, pending] = node.get<ir::QueueAttributes>();
        if (queue == ir::Queue::multiplies && !is_whole_plane(node)) break;
        wait(queue, pending);
        if (queue == ir::Queue::multiplies) sync_whole_plane();
        break;
      }
      case Op::proxy_fence:
        for_each_unit(active, [&](u32 u) {
          machine.proxy_fences[first_unit + u].push_back({++machine.access_count, machine.clocks.now()});
        });
        break;
      case Op::barrier_init:
        barrier_of(node, first_of(active)).expected = node.get<ir::BarrierAttributes>().arrivals;
        break;
      case Op::barrier_arrive:
        for_each_unit(active, [&](u32 u) { arrive(barrier_of(node, u), first_unit + u, 1); });
        break;
      case Op::barrier_wait: return try_barrier(node);
      case Op::named_barrier: return try_named_barrier(node);
      default: return try_set_registers(node);
    }
    return true;
  }

  void begin_tensor_ops() { registers_ = 0, awaited_phase_ = 0; }

 private:
  void sync_whole_plane() { machine.clocks.sync_plane(first_unit / plane_dim, active, true); }

  [[gnu::cold]] void copy(const ir::Node& node) {
    u64 offsets[2][max_plane_dim] = {};
    Mask reading = 0;
    for_each_unit(expect_defined(node, node.operands[2]), [&](u32 u) {
      if (!is_unmasked(node.operands[0], u)) return;
      const Claim to = claim(node, 0, u, true);
      Claim from = claim(node, 1, u, false);
      from.bytes = is_unmasked(node.operands[1], u) ? static_cast<u32>(row(node.operands[2])[u]) : 0;
      const u8* const source = from.bytes != 0 ? begin_access(from) : nullptr;
      u8* const target = begin_access(to);
      if (target == nullptr) return;
      std::memset(target, 0, to.bytes);
      enqueue(ir::Queue::copies, to);
      offsets[0][u] = to.object->start + to.offset, offsets[1][u] = from.object->start + from.offset;
      if (source == nullptr) return;
      std::memcpy(target, source, from.bytes);
      enqueue(ir::Queue::copies, from);
      reading |= Mask{1} << u;
    });
    if (Profiler* const profiler = machine.settings.profiler) {
      profiler->access(node, function.type(node.operands[0]), active, offsets[0], false);
      profiler->access(node, function.type(node.operands[1]), reading, offsets[1], true);
    }
  }

  /// What lies outside the tensor is read as zero, and not written.
  [[gnu::cold]] void copy_box(const ir::Node& node, u32 u) {
    const bool is_load = node.op == Op::tensor_load;
    const ir::TileSource& map = function.signature.tile_sources[node.get<ir::TileCopyAttributes>().source];
    const Argument& tensor = machine.invocation.arguments[map.parameter];
    const std::size_t rank = tensor.shape.size();
    const u64 element = bytes_of(tensor.form.scalar);
    Claim chunk = claim(node, 0, u, is_load), far = claim(node, 1, u, !is_load);
    const auto origin = static_cast<u32>(chunk.offset);
    for (u32 at = 0; at < map.rows * map.swizzle; at += max_access_bytes) {
      far.offset = 0, far.bytes = max_access_bytes;
      for (std::size_t axis = 0; axis < rank; ++axis) {
        const ir::Value corner = node.operands[node.operands.size() - rank + axis];
        if (at == 0) expect_defined(node, corner);
        const u64 index = row(corner)[u] + (axis + 1 == rank   ? at % map.swizzle / element
                                            : axis + 2 == rank ? at / map.swizzle
                                                               : 0);
        const u64 left = index < tensor.shape[axis] ? tensor.shape[axis] - index : 0;
        if (left == 0 || (axis + 1 == rank && left * element < far.bytes)) far.bytes = static_cast<u32>(left * element);
        far.offset += index * tensor.strides[axis] * element;
      }
      chunk.offset = ir::swizzled(origin + at, map.swizzle);
      // A store does not look at what it leaves out.
      if (!is_load) chunk.bytes = far.bytes;
      u8 *const in_tile = chunk.bytes != 0 ? begin_access(chunk, true) : nullptr, *const in_tensor =
                                                                                      far.bytes != 0
                                                                                          ? begin_access(far, true)
                                                                                          : nullptr;
      if (in_tile == nullptr) continue;
      if (is_load) std::memset(in_tile, 0, chunk.bytes);
      if (in_tensor != nullptr) std::memcpy(is_load ? in_tile : in_tensor, is_load ? in_tensor : in_tile, far.bytes);
      if (Profiler* const profiler = machine.settings.profiler; profiler != nullptr && in_tensor != nullptr)
        profiler->bulk(node, far.object->start + far.offset, far.bytes, at % map.swizzle == 0, is_load);
      if (is_load) {
        Meeting& barrier = barrier_of(node, u);
        take_off(barrier.loads[barrier.phase % 2].emplace_back(chunk));
      } else {
        enqueue(ir::Queue::stores, chunk);
        if (in_tensor != nullptr) take_off(far);  // It has no wait, so it never lands.
      }
    }
    if (is_load) barrier_of(node, u).duties.push_back({&node, machine.clocks.now(), first_unit + u});
  }

  Meeting& meeting_at(const u8* place, u64 name) {
    for (Meeting& meeting : *meetings) {
      if (meeting.place == place && meeting.name == name) return meeting;
    }
    return meetings->emplace_back(Meeting{place, name});
  }
  Meeting& barrier_of(const ir::Node& node, u32 u) {
    const Claim barrier = claim(node, node.op == Op::tensor_load ? 2 : 0, u, true);
    return meeting_at(barrier.object->data + barrier.offset % barrier.object->bytes, 0);
  }

  /// Where the clocks keep what was released in a phase.
  const void* mailbox(const Meeting& meeting, u64 phase) const {
    return (meeting.place != nullptr ? meeting.place : machine.named_mailboxes[meeting.name % 16]) + phase % 2;
  }

  void arrive(Meeting& meeting, u32 unit, u64 count) {
    machine.clocks.write(mailbox(meeting, meeting.phase), unit, Order::release, Scope::cube);
    std::erase_if(meeting.duties,
                  [&](const Meeting::Duty& duty) { return machine.clocks.is_before(duty.time, duty.unit, unit); });
    meeting.arrived += count;
    if (meeting.arrived < meeting.expected) return;
    for (const Meeting::Duty& duty : meeting.duties) {
      machine.findings.plain(*duty.node, duty.unit,
                             duty.node->op == Op::tensor_load
                                 ? "the barrier's phase may end before this load begins. Let the same unit arrive "
                                   "after it, and count that arrival"
                                 : "the next phase may end before this wait looks, and the unit would then wait for "
                                   "ever. Let an arrival of that phase follow this wait, through a second barrier");
    }
    meeting.duties.clear();
    meeting.arrived = 0, ++meeting.phase;
  }

  /// The first unit to pass a phase lands its loads, and the others learn of that from the barrier.
  [[gnu::cold]] bool try_barrier(const ir::Node& node) {
    const u64* const parity = row(node.operands[1]);
    bool has_passed = true;
    for_each_unit(expect_defined(node, node.operands[1]),
                  [&](u32 u) { has_passed &= barrier_of(node, u).phase % 2 != parity[u]; });
    for_each_unit(has_passed ? active : 0, [&](u32 u) {
      Meeting& barrier = barrier_of(node, u);
      std::vector<Claim>& loads = barrier.loads[parity[u] % 2];
      machine.clocks.read(mailbox(barrier, parity[u]), first_unit + u, Order::acquire, Scope::cube);
      barrier.duties.push_back({&node, machine.clocks.now(), first_unit + u});
      if (loads.empty()) return;
      for (Claim& load : loads) load.unit = first_unit + u, land(load);
      loads.clear();
      machine.clocks.write(mailbox(barrier, parity[u]), first_unit + u, Order::release, Scope::cube);
    });
    return has_passed;
  }

  [[gnu::cold]] bool try_named_barrier(const ir::Node& node) {
    const u64 name = row(node.operands[0])[0];
    Meeting& barrier = meeting_at(nullptr, name);
    if (awaited_phase_ == 0) {
      if (where(row(node.operands[0]), name) != active ||
          (barrier.arrived != 0 && barrier.expected != node.get<ir::BarrierAttributes>().arrivals)) {
        machine.findings.plain(node, first_unit,
                               "units disagree about a NamedBarrier. A plane must name one, and all that meet at it "
                               "must give the same number of units");
      }
      barrier.expected = node.get<ir::BarrierAttributes>().arrivals;
      const u64 phase = barrier.phase;
      sync_whole_plane();
      arrive(barrier, first_unit, plane_dim);
      ++machine.steps;
      if (node.get<ir::BarrierAttributes>().only_arrives) return true;
      awaited_phase_ = phase + 1;
    }
    if (barrier.phase < awaited_phase_) return false;
    machine.clocks.read(mailbox(barrier, std::exchange(awaited_phase_, 0) - 1), first_unit, Order::acquire,
                        Scope::cube);
    sync_whole_plane();
    return true;
  }

  /// A cube begins with all the registers that it can have, so one plane can only claim what others have released.
  [[gnu::cold]] bool try_set_registers(const ir::Node& node) {
    if (registers_ == 0) registers_ = ir::initial_registers(function);
    const u64 own = registers_;
    const u64 wanted = node.get<ir::RegistersAttributes>().count;
    if (node.get<ir::RegistersAttributes>().grows ? wanted < own : wanted > own) {
      machine.findings.plain(node, first_unit,
                             "grow_registers must name at least as many registers as the unit has, and "
                             "shrink_registers at most as many");
      return true;
    }
    if (wanted > own + machine.free_registers) return false;
    machine.free_registers += own - (registers_ = wanted);
    u64& history = machine.group_histories[first_unit / plane_dim];
    history = ir::mix(history, node.id);
    note_register_move(node);
    return true;
  }

  void note_register_move(const ir::Node& node) {
    Machine::RegisterMoves& own = machine.register_moves[first_unit / plane_dim];
    const u32 group = first_unit / ir::group_units * ir::group_units;
    for (u32 unit = group; own.count != 0 && unit < group + ir::group_units; unit += plane_dim) {
      const Machine::RegisterMoves& other = machine.register_moves[unit / plane_dim];
      if (other.count >= own.count && machine.clocks.is_before(other.times[(own.count - 1) % 2], unit, first_unit))
        continue;
      machine.findings.plain(node, first_unit,
                             "the planes of a group must meet between two changes of their registers. Put a "
                             "NamedBarrier or a sync_cube() before this one");
    }
    own.times[own.count++ % 2] = machine.clocks.now();
  }

  u64 registers_ = 0;      // or 0 while it has what it began with
  u64 awaited_phase_ = 0;  // of the named barrier at which it has arrived, plus one
};

}  // namespace cube::detail::check
