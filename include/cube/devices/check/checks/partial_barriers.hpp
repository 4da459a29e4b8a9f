// Models the barriers at which only some of a cube's units meet: mbarriers and named barriers.
#pragma once

#include <algorithm>
#include <cube/core/cuda_capabilities.hpp>
#include <cube/devices/check/checks/pending_async.hpp>
#include <vector>

namespace cube::detail::check {

class PartialBarriers {
 public:
  /// A tile load for the current phase, or a wait for the previous one. Either goes wrong on a GPU if the current phase
  /// ends first, so one of that phase's arrivals must be ordered after it.
  struct Use {
    const ir::Node* node;
    u64 time;
    u32 unit;
  };

  struct Multicasts {
    const ir::Node* latest = nullptr;
    u64 count = 0, hash = 0;  ///< the sum of the hashes of their arguments
  };

  struct Barrier {
    const u8* address;  ///< Arrivals release to this address, plus the parity of their phase.
    u64 name;
    u32 rank;  ///< of its cube
    u64 expected = 0, arrived = 0, phase = 0;
    std::vector<Access> loads[2] = {};  ///< that are pending, by the parity of their phase
    std::vector<Use> unordered_uses = {};
    Use previous_end = {};  ///< the arrival or the wait at which the previous phase was first known to have ended
    /// The multicasts of the current phase, for each cube that sends them. The phase lasts until all have sent alike.
    std::vector<Multicasts> multicasts = {};
  };

  PartialBarriers(Clocks& clocks, PendingAsync& pending_async, Findings& findings)
      : clocks_(clocks), pending_async_(pending_async), findings_(findings) {}

  /// The references that these two return last until the next call of either.
  Barrier& at(const u8* address, u32 rank, u64 name = 0) {
    for (Barrier& barrier : barriers_) {
      if (barrier.address == address && barrier.name == name) return barrier;
    }
    return barriers_.emplace_back(Barrier{address, name, rank});
  }
  Barrier& named(u64 name) {
    const u32 rank = clocks_.rank();
    return at(named_addresses_[rank][name % std::size(named_addresses_[0])], rank, name);
  }

  void add_use(Barrier& barrier, const ir::Node& node, u32 unit) const {
    barrier.unordered_uses.push_back({&node, clocks_.now(), unit});
  }

  void add_load(Barrier& barrier, const Access& load) {
    barrier.loads[barrier.phase % 2].push_back(load);
    pending_async_.start(load);
  }

  /// One cube's share of a multicast, whose loads have been added. It must be sure to find the barrier in the `phase`
  /// that its own cube's is in.
  void add_multicast(Barrier& barrier, const ir::Node& node, u32 unit, u64 phase, u64 arguments, u32 cubes) {
    const Use end = barrier.previous_end;
    if (barrier.phase != phase || !barrier.loads[(phase + 1) % 2].empty() ||
        (phase != 0 && !clocks_.happens_before(end.time, end.unit, unit))) {
      findings_.misuse(
          node, unit,
          "this multicast may reach a cube whose barrier is in another phase. First let every cube wait for "
          "the previous phase, and then say so with arrive_in() or a sync_cluster()");
    }
    const u64 time = clocks_.now();
    if (barrier.rank != clocks_.rank()) clocks_.arrive_relaxed(barrier.address + barrier.phase % 2, unit);
    barrier.multicasts.resize(cubes);
    Multicasts& sent = barrier.multicasts[clocks_.rank()];
    sent = {&node, sent.count + 1, sent.hash + arguments};
    end_phase_if_complete(barrier, time, unit);
  }

  /// The barrier may be another cube's, and only then does `is_relaxed` matter.
  void arrive(Barrier& barrier, const ir::Node& node, u32 unit, u64 count, bool is_relaxed = false) {
    const u64 time = clocks_.now();
    if (is_relaxed && barrier.rank != clocks_.rank()) {
      clocks_.arrive_relaxed(barrier.address + barrier.phase % 2, unit);
    } else {
      release(barrier, barrier.phase, unit);
    }
    if (barrier.arrived >= barrier.expected && !barrier.multicasts.empty())
      findings_.misuse(node, unit,
                       "one arrival too many, as the phase has had all of its own and still waits for a multicast");
    std::erase_if(barrier.unordered_uses, [&](Use use) { return clocks_.happens_before(use.time, use.unit, unit); });
    barrier.arrived += count;
    if (barrier.arrived < barrier.expected) return;
    for (const Use& use : barrier.unordered_uses) {
      findings_.misuse(*use.node, use.unit,
                       use.node->op == ir::Op::tensor_load
                           ? "the barrier's phase may end before this load begins. Let the same unit arrive after it, "
                             "and count that arrival"
                           : "the next phase may end before this wait looks, and the unit would then wait for ever. "
                             "Let an arrival of that phase follow this wait, through a second barrier",
                       use.time);
    }
    barrier.unordered_uses.clear();
    end_phase_if_complete(barrier, time, unit);
  }

  /// Orders `unit` after the arrivals of a phase that has ended.
  void acquire(const Barrier& barrier, u64 phase, u32 unit) {
    clocks_.atomic_read(barrier.address + phase % 2, unit, Order::acquire, Scope::device);
  }

  /// The first unit to pass a phase completes its loads, and releases that to the units that pass it later.
  void complete_loads(Barrier& barrier, u64 phase, u32 unit) {
    std::vector<Access>& loads = barrier.loads[phase % 2];
    if (loads.empty()) return;
    for (Access& load : loads) {
      load.unit = unit;
      pending_async_.complete(load);
    }
    loads.clear();
    barrier.previous_end = {nullptr, clocks_.now(), unit};
    release(barrier, phase, unit);
  }

  void begin_cluster() {
    barriers_.clear();
    clocks_.overwrite(named_addresses_[0][0], sizeof named_addresses_);
  }

  void end_cube() {
    for (const Barrier& barrier : barriers_) {
      if (barrier.rank != clocks_.rank()) continue;
      for (const std::vector<Access>& loads : barrier.loads) {
        if (!loads.empty()) findings_.never_awaited(loads[0]);
      }
    }
  }

 private:
  void release(const Barrier& barrier, u64 phase, u32 unit) {
    const Scope scope = barrier.rank == clocks_.rank() ? Scope::cube : Scope::device;
    clocks_.atomic_write(barrier.address + phase % 2, unit, Order::release, scope);
  }

  void end_phase_if_complete(Barrier& barrier, u64 time, u32 unit) {
    const auto differs_in = [&](u64 Multicasts::*member) {
      return std::ranges::any_of(barrier.multicasts,
                                 [&](const Multicasts& sent) { return sent.*member != barrier.multicasts[0].*member; });
    };
    if (barrier.arrived < barrier.expected || differs_in(&Multicasts::count)) return;
    if (differs_in(&Multicasts::hash)) {
      findings_.misuse(
          *barrier.multicasts[0].latest, unit,
          "the cubes of a cluster disagree about a multicast. Give it the same tile, tensor and corner in all");
    }
    barrier.multicasts.clear();
    barrier.previous_end = {nullptr, time, unit};
    barrier.arrived = 0;
    ++barrier.phase;
  }

  Clocks& clocks_;
  PendingAsync& pending_async_;
  Findings& findings_;
  std::vector<Barrier> barriers_;
  // Named barriers are in no memory, so these bytes give them addresses.
  u8 named_addresses_[portable_cluster_dim][16][2] = {};
};

}  // namespace cube::detail::check
