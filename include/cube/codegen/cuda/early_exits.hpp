// Keeps planes and groups whole at the instructions that need all their units, when units leave a failed launch.
#pragma once

#include <cube/codegen/source_writer.hpp>
#include <cube/ir/intrinsics/matrix.hpp>
#include <cube/ir/reflection.hpp>
#include <string>
#include <vector>

namespace cube::codegen::cuda {

/// Each unit learns of a failure at its own time, and PTX leaves `mma` undefined for part of a plane, and `wgmma` for
/// part of a group. So wherever a unit may have left before such an instruction, the rest first count themselves, and
/// leave too if one is missing. Counting a group is too slow for the usual loop around `wgmma`. In a kernel with
/// groups, a unit therefore does not leave at a `Barrier`: it stops waiting, arriving and loading tiles, and runs on.
class EarlyExits {
 public:
  enum class Team : u8 { unit, plane, group };

  explicit EarlyExits(const ir::Function& function)
      : function_(function), counted_(function.node_count()), can_leave_(function.node_count()) {
    bool has_groups = false, has_waits = false;
    for (const ir::Node& node : function.nodes()) {
      has_groups |= team_of(node.op) == Team::group;
      has_waits |= node.op == ir::Op::barrier_wait && function.info_layout.has_report_header;
    }
    leaves_at_barriers_ = has_waits && !has_groups, skips_barriers_ = has_waits && has_groups;
    if (find_exits(ir::Function::body)) place_counts(ir::Function::body, {});
  }

  bool leaves_at_barriers() const { return leaves_at_barriers_; }
  bool skips_barriers() const { return skips_barriers_; }
  /// A word for each group, in which it counts its units.
  u64 shared_bytes() const { return counts_groups_ ? sizeof(u32) * detail::max_cube_units / ir::group_units : 0; }

  /// The statements that begin the kernel, where `address` is that of the words.
  std::string setup(const std::string& address) const {
    if (!counts_groups_) return {};
    const Dim3& units = function_.signature.geometry.units;
    return text({"  Group group((u32*)(", address, ") + (threadIdx.x + ", units.x, " * (threadIdx.y + ", units.y,
                 " * threadIdx.z)) / ", ir::group_units, ");\n"});
  }

  /// The low bit of the word says that a unit has left, and the rest counts arrivals. All see the same answer, since
  /// the count cannot be completed without the unit that has left. A whole plane lets its multiplies end first.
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

  std::string leave_if(const char* condition) const {
    return text({"if (", condition, counts_groups_ ? ") return group.leave();" : ") return;"});
  }

  /// The statement that must come before a node, if any.
  std::string before(const ir::Node& node) const {
    if (counted_[node.id] == Team::unit) return {};
    return leave_if(counted_[node.id] == Team::group ? "!group.is_whole()" : "__ballot_sync(~0u, true) != ~0u");
  }

 private:
  /// Which teams may have lost a unit since they were last counted.
  struct Losses {
    bool plane = false, group = false;
  };

  static Team team_of(ir::Op op) {
    if (op == ir::Op::group_mma || op == ir::Op::group_mma_held || op == ir::Op::set_registers) return Team::group;
    return info(op).has(ir::trait::tensor | ir::trait::convergent) ? Team::plane : Team::unit;
  }

  bool find_exits(ir::RegionId region) {
    bool found = false;
    for (const ir::NodeId id : function_.region(region).nodes) {
      const ir::Node& node = function_.node(id);
      bool own = node.op == ir::Op::exit_if_failed || (node.op == ir::Op::barrier_wait && leaves_at_barriers_);
      for (const ir::RegionId inner : node.regions) own |= find_exits(inner);
      can_leave_[id] = own, found |= own;
    }
    return found;
  }

  void place_counts(ir::RegionId region, Losses losses) {
    for (const ir::NodeId id : function_.region(region).nodes) {
      const ir::Node& node = function_.node(id);
      const Losses after = can_leave_[id] != 0 ? Losses{true, true} : losses;
      for (const ir::RegionId inner : node.regions) place_counts(inner, is_loop(node.op) ? after : losses);
      losses = after;
      const bool waits_for_multiplies =
          node.op == ir::Op::wait_group && node.get<ir::QueueAttributes>().queue == ir::Queue::multiplies;
      const Team team = waits_for_multiplies ? Team::plane : team_of(node.op);
      if (team == Team::group && losses.group) {
        counted_[id] = team, counts_groups_ = true, losses = {};
      } else if (team == Team::plane && losses.plane) {
        counted_[id] = team, losses.plane = false;
      }
    }
  }

  const ir::Function& function_;
  std::vector<Team> counted_;
  std::vector<u8> can_leave_;
  bool leaves_at_barriers_ = false, skips_barriers_ = false, counts_groups_ = false;
};

}  // namespace cube::codegen::cuda
