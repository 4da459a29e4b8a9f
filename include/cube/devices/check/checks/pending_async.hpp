// Finds accesses to memory that an asynchronous op is still using, and proxy fences that are missing.
#pragma once

#include <cube/devices/check/checks/race_checker.hpp>
#include <span>
#include <vector>

namespace cube::detail::check {

/// The interpreter moves an asynchronous op's data at once. Its accesses are then *pending* until they are waited for.
class PendingAsync {
 public:
  PendingAsync(const KernelFacts& facts, const AddressSpace& memory, const Clocks& clocks, RaceChecker& races,
               Findings& findings)
      : memory_(memory),
        clocks_(clocks),
        races_(races),
        findings_(findings),
        shadows_(memory.objects().size()),
        fences_(facts.has_tensor_ops ? memory.cube_dim() * memory.cluster_dim() : 0) {
    for (const MemoryObject& object : memory.objects()) {
      if (facts.of(*object.root).has_async_use && facts.of(*object.root).is_written)
        shadows_[object.index] = SparseBytes((object.bytes / word_bytes + 1) * sizeof(Word));
    }
  }

  bool tracks(const MemoryObject& object) const { return shadows_[object.index].as<Word>() != nullptr; }

  void begin_cluster() {
    for (const MemoryObject& object : memory_.objects()) {
      if (object.root->op == ir::Op::buffer) continue;
      for (Word& word : words_of(object, 0, object.bytes)) word = {};
    }
  }

  /// Reports any pending access that conflicts with this one.
  void check(const Access& access) {
    const bool needs_later_fence = !info(access.node->op).has(ir::trait::async) &&
                                   (access.writes() || access.object->root->op == ir::Op::shared_array);
    for (Word& word : words_of(access)) {
      if (word.pending_writes != 0 || (access.writes() && word.pending_reads != 0))
        findings_.unawaited(access, word.latest_op);
      if (needs_later_fence) (access.writes() ? word.last_write : word.last_read) = next_access(access.unit);
    }
  }

  /// Tile copies and group multiplies access memory through PTX's async proxy. They may follow an ordinary access only
  /// after a proxy fence, unless both only read.
  void check_proxy_fences(const Access& access) {
    for (const Word& word : words_of(access)) {
      if (!is_fenced(word.last_write, access)) findings_.missing_proxy_fence(access, word.last_write.unit, true);
      if (access.writes() && !is_fenced(word.last_read, access))
        findings_.missing_proxy_fence(access, word.last_read.unit, false);
    }
  }

  void proxy_fence(u32 unit) { fences_[in_cluster(clocks_.rank(), unit)].push_back({++sequence_, clocks_.now()}); }

  void start(const Access& access) {
    for (Word& word : words_of(access)) {
      ++(access.writes() ? word.pending_writes : word.pending_reads);
      word.latest_op = access.node->id;
      if (access.writes() && access.node->op != ir::Op::copy_async) word.last_write = word.last_read = {};
    }
  }

  /// Other units can learn of the completion only from `access.unit`, so it counts as another access by that unit.
  void complete(const Access& access) {
    for (Word& word : words_of(access)) {
      --(access.writes() ? word.pending_writes : word.pending_reads);
      // cp.async does not use the async proxy.
      if (access.writes() && access.node->op == ir::Op::copy_async) word.last_write = next_access(access.unit);
    }
    races_.check(access);
  }

 private:
  static constexpr u32 word_bytes = 4, rank_bits = 4;

  struct OrdinaryAccess {
    u64 sequence : 64 - unit_bits - rank_bits;  // 0 if there has been none
    u64 rank : rank_bits;
    u64 unit : unit_bits;
  };
  struct Fence {
    u64 sequence, time;
  };
  /// The shadow of `word_bytes` of memory.
  struct Word {
    ir::NodeId latest_op;
    u32 pending_writes, pending_reads;
    OrdinaryAccess last_write, last_read;
  };

  std::span<Word> words_of(const MemoryObject& object, u64 offset, u64 bytes) const {
    if (!tracks(object)) return {};
    Word* const words = shadows_[object.index].as<Word>();
    return {words + offset / word_bytes, words + divide_up(offset + bytes, word_bytes)};
  }
  std::span<Word> words_of(const Access& access) const { return words_of(*access.object, access.offset, access.bytes); }

  OrdinaryAccess next_access(u32 unit) { return {++sequence_, clocks_.rank(), unit}; }
  u64 in_cluster(u64 rank, u64 unit) const { return rank * memory_.cube_dim() + unit; }

  /// Whether the unit of `access` has run a fence since `earlier`, or is ordered after one that the unit of `earlier`
  /// has run since. A fence does not cover the shared memory of another cube.
  bool is_fenced(OrdinaryAccess earlier, const Access& access) const {
    if (earlier.sequence == 0) return true;
    const std::vector<Fence>& own = fences_[in_cluster(clocks_.rank(), access.unit)];
    const bool is_covered = earlier.rank == clocks_.rank() || access.object->root->op == ir::Op::buffer;
    if (is_covered && !own.empty() && own.back().sequence > earlier.sequence) return true;
    const std::vector<Fence>& theirs = fences_[in_cluster(earlier.rank, earlier.unit)];
    for (std::size_t i = theirs.size(); i-- > 0 && theirs[i].sequence > earlier.sequence;) {
      if (clocks_.happens_before(theirs[i].time, earlier.unit, access.unit)) return true;
    }
    return false;
  }

  const AddressSpace& memory_;
  const Clocks& clocks_;
  RaceChecker& races_;
  Findings& findings_;
  std::vector<SparseBytes> shadows_;        // by object
  std::vector<std::vector<Fence>> fences_;  // by unit of the cluster
  u64 sequence_ = 0;                        // numbers the ordinary accesses and the proxy fences
};

}  // namespace cube::detail::check
