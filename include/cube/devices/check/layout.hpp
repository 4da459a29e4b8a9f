// What the interpreter works out about a function once, for all its launches.
#pragma once

#include <cube/devices/check/races.hpp>
#include <cube/ir/analysis/effects.hpp>
#include <cube/ir/hash_table.hpp>
#include <cube/ir/reflection.hpp>
#include <cube/support/span.hpp>
#include <vector>

namespace cube::detail::check {

/// Values are kept in rows of one 64-bit word for each unit of a plane. A vector has a row for each lane and an
/// aggregate for each field. A slot has the rows of the value that it holds.
constexpr u32 row_count(ir::Type type) {
  if (type.is_value() || type.space == ir::Space::slot) return type.width;
  return type.is_aggregate() ? field_count(type) : 1;
}

/// Whether the node reads or writes a buffer or an array.
inline bool is_access(const ir::Function& function, const ir::Node& node) {
  return !node.operands.empty() && (reads_through(function, node, 0) || writes_through(function, node, 0)) &&
         function.type(node.operands[0]).space != ir::Space::slot;
}

class Layout {
 public:
  struct Facts {
    ir::NodeId root = ir::no_id;  ///< of an access: the buffer or array
    u32 site = 0;                 ///< of an access: the same for all on one line to one root
    u32 narrowest = 0;            ///< of a root: the bytes of its narrowest access, up to the widest instruction
    bool is_written = false;      ///< of a root
    bool is_pinned = false;       ///< of a root: an asynchronous op uses it
    bool is_last = false;         ///< Once it is over, the unit does nothing more but end.
    bool has_barrier = false;     ///< of a branch or a loop
    bool has_atomic = false;      ///< of a loop
    bool is_left_early = false;   ///< of a loop: it has a break or an exit
  };

  [[gnu::cold]] explicit Layout(const ir::Function& function)
      : plane_dim(function.plane_dim()),
        first_row_(function.value_count()),
        waits_(function.region_count()),
        facts_(function.node_count()),
        roots_(find_roots(function)) {
    ir::HashTable known_sites;
    for (const ir::Node& node : function.nodes()) {
      if (info(node.op).has(ir::trait::tensor)) {
        note_tensor_op(function, node, known_sites);
        continue;
      }
      if (is_cube_barrier(node.op)) note_barrier(function, node.parent);
      if (is_atomic_read(node.op)) note_in_loops(function, node, &Facts::has_atomic);
      if (node.op == ir::Op::break_ || node.op == ir::Op::exit) note_in_loops(function, node, &Facts::is_left_early);
      if (node.op == ir::Op::sync_plane && ordering == Ordering::none) ordering = Ordering::planes;
      const bool has_order = info(node.op).family == ir::Family::atomic;
      if (has_order && node.get<ir::AtomicAttributes>().order != Order::relaxed) ordering = Ordering::atomics;
      if (!is_access(function, node)) continue;
      facts_[node.id].root = root_of(node.operands[0]);
      facts_[node.id].site = note_access(function, node, 0, known_sites);
    }
    for (u32 id = 0; id < function.value_count(); ++id) {
      first_row_[id] = rows_;
      rows_ += row_count(function.type({id}));
    }
    const std::vector<u8> is_last = find_last_nodes(function);
    for (ir::NodeId id = 0; id < function.node_count(); ++id) facts_[id].is_last = is_last[id] != 0;
  }

  std::size_t words() const { return std::size_t{rows_} * plane_dim; }
  std::size_t first_word(ir::Value value) const { return std::size_t{first_row_[value.id]} * plane_dim; }
  const Facts& of(const ir::Node& node) const { return facts_[node.id]; }

  ir::NodeId root_of(ir::Value pointer) const { return roots_[pointer.id]; }
  /// A tensor op has one for each of its pointers.
  u32 site_of(const ir::Node& node, std::size_t operand) const { return tensor_sites_[of(node).site + operand]; }

  /// Whether a region holds a barrier for the whole cube.
  bool waits(ir::RegionId region) const { return waits_[region] != 0; }

  /// Whether a construct is a loop that may be waiting for another plane. A counter may only limit the wait.
  bool may_wait(const ir::Node& node) const {
    return node.op == ir::Op::loop || (of(node).has_atomic && of(node).is_left_early);
  }

  const u32 plane_dim;
  bool waits_in_loop = false;
  Ordering ordering = Ordering::none;
  bool has_tensor_ops = false;

  struct Site {
    ir::NodeId first_access, root;
  };
  std::vector<Site> sites;

 private:
  void note_barrier(const ir::Function& function, ir::RegionId region) {
    while (region != ir::Function::body) {
      const ir::Node& owner = function.node(function.region(region).owner);
      waits_[std::exchange(region, owner.parent)] = 1;
      facts_[owner.id].has_barrier = true;
      waits_in_loop |= is_loop(owner.op);
    }
  }

  /// A break concerns only the nearest loop.
  void note_in_loops(const ir::Function& function, const ir::Node& node, bool Facts::*fact) {
    for (ir::RegionId region = node.parent; region != ir::Function::body;) {
      const ir::Node& owner = function.node(function.region(region).owner);
      region = owner.parent;
      if (!is_loop(owner.op)) continue;
      facts_[owner.id].*fact = true;
      if (node.op == ir::Op::break_) return;
    }
  }

  void note_tensor_op(const ir::Function& function, const ir::Node& node, ir::HashTable& known_sites) {
    has_tensor_ops = true;
    if (node.op == ir::Op::barrier_wait || node.op == ir::Op::named_barrier) ordering = Ordering::atomics;
    if (node.op == ir::Op::wait_group && ordering == Ordering::none) ordering = Ordering::planes;
    facts_[node.id].site = static_cast<u32>(tensor_sites_.size());
    for (std::size_t k = 0; k < node.operands.size() && function.type(node.operands[k]).is_address(); ++k) {
      tensor_sites_.push_back(note_access(function, node, k, known_sites));
      facts_[root_of(node.operands[k])].is_pinned |= info(node.op).has(ir::trait::async);
    }
  }

  /// Gives its site.
  u32 note_access(const ir::Function& function, const ir::Node& node, std::size_t k, ir::HashTable& known_sites) {
    const ir::NodeId root = root_of(node.operands[k]);
    Facts& memory = facts_[root];
    const u32 bytes = function.type(node.operands[k]).alignment();
    if (memory.narrowest == 0 || bytes < memory.narrowest) memory.narrowest = bytes;
    memory.is_written |= writes_through(function, node, k);
    u32& site = known_sites.find(ir::mix(root, node.location.line), [&](u32 known) {
      return sites[known].root == root && function.node(sites[known].first_access).location == node.location;
    });
    if (site == ir::no_id) {
      site = static_cast<u32>(sites.size());
      sites.push_back({node.id, root});
    }
    return site;
  }

  std::vector<u32> first_row_;
  std::vector<u8> waits_;
  std::vector<Facts> facts_;
  std::vector<ir::NodeId> roots_;
  std::vector<u32> tensor_sites_;
  u32 rows_ = 0;
};

}  // namespace cube::detail::check
