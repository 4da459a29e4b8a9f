// Analyses a kernel for the interpreter, once for all its launches.
#pragma once

#include <algorithm>
#include <cube/devices/check/checks/race_detector.hpp>
#include <cube/ir/analysis/effects.hpp>
#include <cube/ir/analysis/waiting_loops.hpp>
#include <cube/ir/hash_table.hpp>
#include <cube/ir/reflection.hpp>
#include <vector>

namespace cube::detail::check {

/// The *root* of a pointer is the node that declares its buffer or array.
class KernelFacts {
 public:
  struct NodeFacts {
    u32 narrowest_access = 0;    ///< of a root, in bytes; at most the widest instruction, and 0 if it is never accessed
    bool is_written = false;     ///< of a root
    bool has_async_use = false;  ///< of a root
    bool is_reached_by_cluster = false;  ///< of a root: other cubes access this shared array in any way
    bool has_remote_pointer = false;     ///< of a root: they do so through `in_cube`
    bool is_tail = false;                ///< A unit that is past the node does nothing more but end.
    bool has_barrier = false;            ///< of a branch or a loop: it contains a barrier for the whole cube
    u32 first_site = 0;                  ///< of an access: where its pointers' sites begin in `pointer_sites_`
  };

  /// All the accesses to one root on one line. The shadow memory stores its number in place of a node.
  struct Site {
    ir::NodeId first_access, root;
  };

  explicit KernelFacts(const ir::Function& function)
      : facts_(function.node_count()),
        region_has_barrier_(function.region_count()),
        roots_(find_roots(function)),
        waiting_loops_(function) {
    const std::vector<u8> is_tail = find_tail_nodes(function);
    ir::HashTable known_sites;
    for (const ir::Node& node : function.nodes()) {
      facts_[node.id].is_tail = is_tail[node.id] != 0;
      facts_[node.id].first_site = static_cast<u32>(pointer_sites_.size());
      for (std::size_t k = 0; is_accessed_pointer(function, node, k); ++k) add_access(function, node, k, known_sites);
      if (is_cube_barrier(node.op)) mark_constructs_around(function, node);
      if (reaches_other_cubes(node)) facts_[root_of(node.operands[0])].is_reached_by_cluster = true;
      if (node.op == ir::Op::in_cube) facts_[root_of(node.operands[0])].has_remote_pointer = true;
      synchronization = std::max(synchronization, synchronization_of(node));
      has_tensor_ops |= info(node.op).has(ir::trait::tensor);
    }
    // The race detector's shortcuts assume that each cube ends before the next begins.
    if (function.cluster_dim() > 1) synchronization = Synchronization::release_acquire;
  }

  const NodeFacts& of(const ir::Node& node) const { return facts_[node.id]; }
  bool has_barrier(ir::RegionId region) const { return region_has_barrier_[region] != 0; }
  ir::NodeId root_of(ir::Value pointer) const { return roots_[pointer.id]; }
  u32 site_of(const ir::Node& access, std::size_t operand) const {
    return pointer_sites_[of(access).first_site + operand];
  }

  /// Whether a plane must let the others run from time to time in this construct.
  bool must_yield_in(const ir::Node& node) const { return node.op == ir::Op::loop || waiting_loops_.contains(node); }

  std::vector<Site> sites;
  Synchronization synchronization = Synchronization::cube_barriers;
  bool has_barrier_in_loop = false;
  bool has_tensor_ops = false;

 private:
  /// A tensor op may have several such operands, which come first. Any other access has one.
  static bool is_accessed_pointer(const ir::Function& function, const ir::Node& node, std::size_t k) {
    if (k >= node.operands.size()) return false;
    const ir::Type type = function.type(node.operands[k]);
    if (info(node.op).has(ir::trait::tensor)) return type.is_address();
    return k == 0 && type.space != ir::Space::slot &&
           (reads_through(function, node, 0) || writes_through(function, node, 0));
  }

  static Synchronization synchronization_of(const ir::Node& node) {
    const bool has_order = info(node.op).family == ir::Family::atomic;
    if (node.op == ir::Op::barrier_wait || node.op == ir::Op::named_barrier ||
        (has_order && node.get<ir::AtomicAttributes>().order != Order::relaxed)) {
      return Synchronization::release_acquire;
    }
    const bool syncs_plane = node.op == ir::Op::sync_plane || node.op == ir::Op::wait_group;
    return syncs_plane ? Synchronization::plane_barriers : Synchronization::cube_barriers;
  }

  void mark_constructs_around(const ir::Function& function, const ir::Node& barrier) {
    for (ir::RegionId region = barrier.parent; region != ir::Function::body;) {
      const ir::Node& owner = function.node(function.region(region).owner);
      region_has_barrier_[region] = 1;
      facts_[owner.id].has_barrier = true;
      has_barrier_in_loop |= is_loop(owner.op);
      region = owner.parent;
    }
  }

  void add_access(const ir::Function& function, const ir::Node& node, std::size_t k, ir::HashTable& known_sites) {
    const ir::NodeId root = root_of(node.operands[k]);
    NodeFacts& memory = facts_[root];
    const u32 bytes = function.type(node.operands[k]).alignment();
    if (memory.narrowest_access == 0 || bytes < memory.narrowest_access) memory.narrowest_access = bytes;
    memory.is_written |= writes_through(function, node, k);
    memory.has_async_use |= info(node.op).has(ir::trait::async);
    u32& site = known_sites.find(ir::mix(root, node.location.line), [&](u32 known) {
      return sites[known].root == root && function.node(sites[known].first_access).location == node.location;
    });
    if (site == ir::no_id) {
      site = static_cast<u32>(sites.size());
      sites.push_back({node.id, root});
    }
    pointer_sites_.push_back(site);
  }

  std::vector<NodeFacts> facts_;
  std::vector<u8> region_has_barrier_;
  std::vector<ir::NodeId> roots_;  // by value
  std::vector<u32> pointer_sites_;
  ir::WaitingLoops waiting_loops_;
};

}  // namespace cube::detail::check
