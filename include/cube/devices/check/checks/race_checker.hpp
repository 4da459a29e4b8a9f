// Gives the memory of a launch its shadow cells, passes each access to the race detector, and reports the races.
#pragma once

#include <algorithm>
#include <bit>
#include <cube/devices/check/findings.hpp>
#include <vector>

namespace cube::detail::check {

class RaceChecker {
 public:
  RaceChecker(const KernelFacts& facts, const AddressSpace& memory, const Clocks& clocks, Findings& findings)
      : facts_(facts),
        clocks_(clocks),
        findings_(findings),
        detector_(clocks, facts.synchronization),
        shadows_(memory.objects().size()),
        storage_(shadows_.size()) {
    for (const MemoryObject& object : memory.objects()) {
      if (!tracks(object) && facts.of(*object.root).is_written && object.root->op != ir::Op::local_array)
        add_shadow(object, memory, facts);
    }
  }

  /// Nothing can race on a local array, or on memory that the kernel only reads.
  bool tracks(const MemoryObject& object) const { return shadows_[object.index].cells != nullptr; }

  void check(const Access& access) {
    const MemoryObject& object = *access.object;
    const auto [cells, shift] = shadows_[object.index];
    if (cells == nullptr) return;
    // A site whose number does not fit in a record is reported as the first.
    const u32 site = access.site >> AccessRecord::site_bits == 0 ? access.site : 0;
    const AccessRecord now{clocks_.now(), access.unit, static_cast<u64>(access.kind), site};
    // The records of shared memory expire at each barrier for all the cubes that can reach it.
    const bool is_shared = object.root->op == ir::Op::shared_array;
    const KernelFacts::NodeFacts& facts = facts_.of(*object.root);
    const u64 expiry = !is_shared                    ? 1
                       : facts.is_reached_by_cluster ? clocks_.last_cluster_barrier()
                                                     : clocks_.last_barrier();
    detector_.relaxed_arrivals =
        is_shared && !facts.has_remote_pointer ? RelaxedArrivals::count : RelaxedArrivals::ignore;
    const u64 cell_bytes = u64{1} << shift, misalignment = address_of(object.data) % cell_bytes;
    for (u64 at = access.offset; at < access.offset + access.bytes; at += cell_bytes) {
      detector_.record(cells[(misalignment + at) >> shift], now, expiry);
      for (; !detector_.races.empty(); detector_.races.pop_back())
        findings_.data_race(object.data + at, detector_.races.back(), access, now);
    }
  }

 private:
  /// A cell is as large as the kernel's narrowest access to the memory, so no access covers only a part of one.
  struct Shadow {
    ShadowCell* cells = nullptr;  // from the object's first byte on
    u32 shift = 0;                // the logarithm of a cell's size
  };

  /// Arguments that overlap, directly or through others, share one shadow.
  void add_shadow(const MemoryObject& object, const AddressSpace& memory, const KernelFacts& facts) {
    u64 begin = address_of(object.data), end = begin + object.bytes;
    const auto overlaps = [&](const MemoryObject& other) {
      if (&other == &object) return true;
      return object.root->op == ir::Op::buffer && other.root->op == ir::Op::buffer && address_of(other.data) < end &&
             begin < address_of(other.data) + other.bytes && facts.of(*other.root).narrowest_access != 0;
    };
    u32 access_sizes = 0;
    for (u64 previous_size = ~u64{0}; previous_size != end - begin;) {
      previous_size = end - begin;
      for (const MemoryObject& other : memory.objects()) {
        if (!overlaps(other)) continue;
        begin = std::min(begin, address_of(other.data));
        end = std::max(end, address_of(other.data) + other.bytes);
        access_sizes |= facts.of(*other.root).narrowest_access;
      }
    }
    // Cells are aligned by address, as accesses are. A slice that is reinterpreted may begin inside one.
    const auto shift = static_cast<u32>(std::countr_zero(access_sizes));
    const auto cell_of = [&](u64 address) { return (address >> shift) - (begin >> shift); };
    storage_[object.index] = SparseBytes((cell_of(end) + 1) * sizeof(ShadowCell));
    for (const MemoryObject& other : memory.objects()) {
      if (overlaps(other))
        shadows_[other.index] = {storage_[object.index].as<ShadowCell>() + cell_of(address_of(other.data)), shift};
    }
  }

  const KernelFacts& facts_;
  const Clocks& clocks_;
  Findings& findings_;
  RaceDetector detector_;
  std::vector<Shadow> shadows_;  // by object
  std::vector<SparseBytes> storage_;
};

}  // namespace cube::detail::check
