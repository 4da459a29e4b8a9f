// Models the barriers at which only some of a cube's units meet: mbarriers and named barriers.
#pragma once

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

  struct Barrier {
    const u8* address;  ///< Arrivals release to this address, plus the parity of their phase.
    u64 name;
    u64 expected = 0, arrived = 0, phase = 0;
    std::vector<Access> loads[2] = {};  ///< that are pending, by the parity of their phase
    std::vector<Use> unordered_uses = {};
  };

  PartialBarriers(Clocks& clocks, PendingAsync& pending_async, Findings& findings)
      : clocks_(clocks), pending_async_(pending_async), findings_(findings) {}

  /// The references that these two return last until the next call of either.
  Barrier& at(const u8* address, u64 name = 0) {
    for (Barrier& barrier : barriers_) {
      if (barrier.address == address && barrier.name == name) return barrier;
    }
    return barriers_.emplace_back(Barrier{address, name});
  }
  Barrier& named(u64 name) { return at(named_addresses_[name % std::size(named_addresses_)], name); }

  void add_use(Barrier& barrier, const ir::Node& node, u32 unit) const {
    barrier.unordered_uses.push_back({&node, clocks_.now(), unit});
  }

  void add_load(Barrier& barrier, const Access& load) {
    barrier.loads[barrier.phase % 2].push_back(load);
    pending_async_.start(load);
  }

  void arrive(Barrier& barrier, u32 unit, u64 count) {
    release(barrier, barrier.phase, unit);
    std::erase_if(barrier.unordered_uses, [&](Use use) { return clocks_.happens_before(use.time, use.unit, unit); });
    barrier.arrived += count;
    if (barrier.arrived < barrier.expected) return;
    for (const Use& use : barrier.unordered_uses) {
      findings_.misuse(*use.node, use.unit,
                       use.node->op == ir::Op::tensor_load
                           ? "the barrier's phase may end before this load begins. Let the same unit arrive after it, "
                             "and count that arrival"
                           : "the next phase may end before this wait looks, and the unit would then wait for ever. "
                             "Let an arrival of that phase follow this wait, through a second barrier");
    }
    barrier.unordered_uses.clear();
    barrier.arrived = 0;
    ++barrier.phase;
  }

  /// Orders `unit` after the arrivals of a phase that has ended.
  void acquire(const Barrier& barrier, u64 phase, u32 unit) {
    clocks_.atomic_read(barrier.address + phase % 2, unit, Order::acquire, Scope::cube);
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
    release(barrier, phase, unit);
  }

  void begin_cube() {
    barriers_.clear();
    clocks_.overwrite(named_addresses_[0], sizeof named_addresses_);
  }

  void end_cube() {
    for (const Barrier& barrier : barriers_) {
      for (const std::vector<Access>& loads : barrier.loads) {
        if (!loads.empty()) findings_.never_awaited(loads[0]);
      }
    }
  }

 private:
  void release(const Barrier& barrier, u64 phase, u32 unit) {
    clocks_.atomic_write(barrier.address + phase % 2, unit, Order::release, Scope::cube);
  }

  Clocks& clocks_;
  PendingAsync& pending_async_;
  Findings& findings_;
  std::vector<Barrier> barriers_;
  u8 named_addresses_[16][2] = {};  // Named barriers are in no memory, so these bytes give them addresses.
};

}  // namespace cube::detail::check
