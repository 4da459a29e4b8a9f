// Keeps a partial plane or warpgroup from reaching a matrix instruction when units exit early from a failed launch.
#pragma once

#include <cube/codegen/expressions.hpp>
#include <cube/ir/intrinsics/matrix.hpp>
#include <cube/ir/reflection.hpp>
#include <string>
#include <vector>

namespace cube::codegen::cuda {

/// Each unit notices a failure at its own time, and PTX leaves `mma` undefined for part of a plane, and `wgmma` for
/// part of a warpgroup. So wherever a unit may have exited before such an instruction, a guard counts the others, and
/// they exit too if one is missing. Counting a warpgroup is too slow for the usual loop around `wgmma`. So with
/// warpgroups, a unit does not exit at a `Barrier`: it stops waiting, arriving and loading tiles, and runs on.
class EarlyExits {
 public:
  explicit EarlyExits(const ir::Function& function)
      : function_(function), guards_(function.node_count()), may_exit_(function.node_count()) {
    bool has_groups = false, has_waits = false;
    for (const ir::Node& node : function.nodes()) {
      has_groups |= participants_of(node.op) == Participants::group;
      has_waits |= node.op == Op::barrier_wait && function.info_layout.has_report_header;
    }
    // A unit that leaves a loop after a failure could still leave others waiting.
    if (function.signature.has_safe_waits && !contains(function, Op::exit_if_failed)) has_waits = false;
    exits_at_barriers_ = has_waits && !has_groups;
    skips_barriers_ = has_waits && has_groups;
    if (find_exits(ir::Function::body)) place_guards(ir::Function::body, {});
  }

  bool exits_at_barriers() const { return exits_at_barriers_; }
  bool skips_barriers() const { return skips_barriers_; }
  /// Each warpgroup counts its units in one word of shared memory.
  u64 shared_bytes() const {
    return counts_groups_ ? sizeof(u32) * function_.signature.target.max_cube_dim() / ir::group_units : 0;
  }

  /// The statements that begin the kernel, where `address` is that of those words.
  std::string setup(const std::string& address) const {
    if (!counts_groups_) return {};
    const Dim3& units = function_.signature.geometry.units;
    return text({"  Group group((u32*)(", address, ") + (threadIdx.x + ", units.x, " * (threadIdx.y + ", units.y,
                 " * threadIdx.z)) / ", ir::group_units, ");\n"});
  }

  /// The low bit of the word says that a unit has exited, and the other bits count arrivals. All units get the same
  /// answer, since the count cannot complete without the missing unit. A full plane first waits for its `wgmma`s.
  const char* definitions() const {
    if (!counts_groups_) return "";
    return "struct Group {\n"
           "  u32* word; u32 expected = 0;\n"
           "  __device__ Group(u32* own) : word(own) { atomicExch(word, 0); __syncthreads(); }\n"
           "  __device__ void leave() {\n"
           "    atomicOr(word, 1);\n"
           "    if (__activemask() == ~0u) asm volatile(\"wgmma.wait_group.sync.aligned 0;\" ::: \"memory\");\n"
           "  }\n"
           "  __device__ bool is_whole() {\n"
           "    atomicAdd(word, 2); expected += 256;\n"
           "    u32 seen;\n"
           "    do seen = *(volatile u32*)word; while (i32(seen - expected) < 0 && seen % 2 == 0);\n"
           "    return __all_sync(~0u, i32(seen - expected) >= 0);\n"
           "  }\n"
           "};\n";
  }

  /// The statement that now and then polls for a failure of the launch, and exits if there is one.
  std::string exit_if_failed() const { return exit_if("bounds.poll_failure()"); }

  std::string exit_if(const char* condition) const {
    // A subroutine returns zeros, and its caller's loops notice the failure in their turn.
    if (!function_.signature.subroutine_name.empty()) return text({"if (", condition, ") return {};"});
    return text({"if (", condition, counts_groups_ ? ") return group.leave();" : ") return;"});
  }

  /// The guard that must precede a node, or an empty string.
  std::string guard_before(const ir::Node& node) const {
    if (guards_[node.id] == Participants::unit) return {};
    return exit_if(guards_[node.id] == Participants::group ? "!group.is_whole()" : "__ballot_sync(~0u, true) != ~0u");
  }

 private:
  /// The units that must execute an instruction together.
  enum class Participants : u8 { unit, plane, group };

  /// Whether the plane, and the warpgroup, may have lost a unit since its last guard.
  struct Losses {
    bool plane = false, group = false;
  };

  static Participants participants_of(Op op) {
    if (op == Op::group_mma || op == Op::group_mma_rs || op == Op::set_registers) return Participants::group;
    return info(op).has(ir::trait::tensor | ir::trait::convergent) ? Participants::plane : Participants::unit;
  }

  bool find_exits(ir::RegionId region) {
    bool found = false;
    for (const ir::NodeId id : function_.region(region).nodes) {
      const ir::Node& node = function_.node(id);
      bool exits = node.op == Op::exit_if_failed || (node.op == Op::barrier_wait && exits_at_barriers_);
      for (const ir::RegionId inner : node.regions) exits |= find_exits(inner);
      may_exit_[id] = exits;
      found |= exits;
    }
    return found;
  }

  void place_guards(ir::RegionId region, Losses losses) {
    for (const ir::NodeId id : function_.region(region).nodes) {
      const ir::Node& node = function_.node(id);
      const Losses after = may_exit_[id] != 0 ? Losses{true, true} : losses;
      for (const ir::RegionId inner : node.regions) place_guards(inner, is_loop(node.op) ? after : losses);
      losses = after;
      const bool waits_for_wgmma =
          node.op == Op::wait_group && node.get<ir::QueueAttributes>().queue == ir::Queue::multiplies;
      const Participants participants = waits_for_wgmma ? Participants::plane : participants_of(node.op);
      if (participants == Participants::group && losses.group) {
        guards_[id] = participants;
        counts_groups_ = true;
        losses = {};
      } else if (participants == Participants::plane && losses.plane) {
        guards_[id] = participants;
        losses.plane = false;
      }
    }
  }

  const ir::Function& function_;
  std::vector<Participants> guards_;
  std::vector<u8> may_exit_;
  bool exits_at_barriers_ = false, skips_barriers_ = false, counts_groups_ = false;
};

}  // namespace cube::codegen::cuda
