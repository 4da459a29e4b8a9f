// Keeps the cubes of a cluster from ending while others can still reach their shared memory, after a failed check.
#pragma once

#include <algorithm>
#include <cube/codegen/expressions.hpp>
#include <cube/ir/reflection.hpp>
#include <string>

namespace cube::codegen::cuda {

/// In a launch that has failed, units exit early or stop waiting, and so skip what would have kept their cube alive. An
/// access to a cube that has ended is a fault that takes the whole context with it. So the last unit of each cube stays
/// until all cubes have finished. Only one stays, since the others would hold up the cube's barriers. Meanwhile it goes
/// through the cluster's barriers, which would otherwise wait for it.
class ClusterExit {
 public:
  explicit ClusterExit(const ir::Function& function)
      : function_(function),
        is_needed_(function.info_layout.has_report_header &&
                   std::ranges::any_of(function.nodes(), ir::reaches_other_cubes) &&
                   std::ranges::any_of(function.nodes(), may_cut_short)) {}

  /// One word counts the cube's units that have finished, and another the cluster's cubes.
  u64 shared_bytes() const { return is_needed_ ? detail::max_access_bytes : 0; }

  /// The statement that begins the kernel, where `address` is that of those words.
  std::string setup(const std::string& address) const {
    return is_needed_ ? text({"  ClusterExit cluster_exit((u32*)(", address, "));\n"}) : "";
  }

  std::string definitions() const {
    if (!is_needed_) return {};
    const u64 units = detail::volume(function_.signature.geometry.units), cubes = function_.cluster_dim();
    // NOLINTBEGIN(bugprone-suspicious-missing-comma)
    // clang-format off
    return text({
        "struct ClusterExit {\n"
        "  u32* done;\n"
        "  __device__ void meet() { asm volatile(\"barrier.cluster.arrive; barrier.cluster.wait;\" ::: \"memory\"); }\n"
        "  __device__ ClusterExit(u32* words) : done(words) { atomicExch(done, 0); atomicExch(done + 1, 0); meet(); }\n"
        "  __device__ ~ClusterExit() {\n"
        "    asm volatile(\"fence.acq_rel.cluster;\" ::: \"memory\");\n"
        "    if (atomicAdd(done, 1) != ", units - 1, ") return;\n"
        "    for (u32 cube = 0; cube < ", cubes, "; ++cube)\n"
        "      asm volatile(\"{ .reg .b64 a; mapa.u64 a, %0, %1; red.release.cluster.add.u32 [a], 1; }\" :: \"l\"(done + 1), \"r\"(cube) : \"memory\");\n"
        "    do meet(); while (*(volatile u32*)(done + 1) != ", cubes, ");\n"
        "  }\n"
        "};\n"});
    // clang-format on
    // NOLINTEND(bugprone-suspicious-missing-comma)
  }

 private:
  /// Only the check of a barrier votes with `sync_cube_any`, and a unit that fails it exits.
  static bool may_cut_short(const ir::Node& node) {
    return node.op == ir::Op::exit_if_failed || node.op == ir::Op::barrier_wait || node.op == ir::Op::sync_cube_any;
  }

  const ir::Function& function_;
  bool is_needed_;
};

}  // namespace cube::codegen::cuda
