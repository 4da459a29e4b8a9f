// Assigns each shared array its offset in the cube's shared memory. Arrays with disjoint lifetimes may overlap.
#pragma once

#include <algorithm>
#include <cube/ir/analysis/array_sizes.hpp>
#include <cube/ir/analysis/effects.hpp>
#include <cube/ir/reflection.hpp>
#include <vector>

namespace cube::ir {

/// Finds when each shared array is in use, counted in statements of the kernel's body.
///
/// An access lasts until a barrier that must follow it, and that all live units reach: one in the same region or in one
/// around it, under branches and loops that go the same way for the whole cube. An array whose address reaches assembly
/// lasts to the end, since that may keep the address or begin an asynchronous copy. One that an asynchronous op uses
/// overlaps no other, since a barrier alone does not order such ops. Nor does one that other cubes can reach.
class SharedLifetimes {
 public:
  struct Lifetime {
    u32 first = no_id, last = 0;

    bool overlaps(Lifetime other) const { return first <= other.last && other.first <= last; }
  };

  explicit SharedLifetimes(const Function& function)
      : function_(function),
        roots_(find_roots(function)),
        effects_(find_effects(function)),
        is_uniform_(function.value_count()),
        lifetimes_(function.node_count()) {
    visit(Function::body, true);
    end_accesses(0, no_id);
  }

  Lifetime of(const Node& array) const { return lifetimes_[array.id]; }

 private:
  void visit(RegionId region, bool all_reach) {
    const std::size_t outer = open_accesses_.size();
    for (const NodeId id : function_.region(region).nodes) {
      const Node& node = function_.node(id);
      statement_ += region == Function::body;
      if (node.op == Op::sync_cube && all_reach) end_accesses(outer, statement_);
      bool is_uniform = true;
      for (std::size_t i = 0; i < node.operands.size(); ++i) {
        if (reads_through(function_, node, i) || writes_through(function_, node, i) || node.op == Op::assembly ||
            node.op == Op::in_cube) {
          add_access(node, node.operands[i]);
        }
        is_uniform &= function_.is_constant(node.operands[i]) || is_uniform_[node.operands[i].id] != 0;
      }
      if (node.op == Op::for_) is_uniform_[counter_of(function_, node).id] = is_uniform;
      for (const RegionId inner : node.regions) visit(inner, all_reach && is_uniform && !is_left_early(node));
      if (node.results.size() == 1) {
        is_uniform_[node.result().id] =
            is_uniform && info(node.op).has(trait::pure) && node.op != Op::unit_index && node.op != Op::load;
      }
    }
  }

  /// Whether some units may do fewer iterations of a loop than others.
  bool is_left_early(const Node& owner) const {
    if (owner.op != Op::for_) return owner.op == Op::loop;
    const Span<NodeId> body = function_.region(owner.regions[0]).nodes;
    return std::ranges::any_of(body, [&](NodeId id) {
      return (effects_[id] & effect::jumps) != 0 && (id != body.back() || function_.node(id).op == Op::break_);
    });
  }

  void add_access(const Node& node, Value operand) {
    if (!function_.type(operand).is_address() || function_.type(operand).space != Space::shared) return;
    Lifetime& lifetime = lifetimes_[roots_[operand.id]];
    if (lifetime.first == no_id) lifetime.first = statement_;
    if (node.op == Op::assembly) lifetime.last = no_id;
    if (info(node.op).has(trait::async) || node.op == Op::in_cube) lifetime = {0, no_id};
    open_accesses_.push_back(roots_[operand.id]);
  }

  /// Ends all open accesses but the first `kept` at this statement.
  void end_accesses(std::size_t kept, u32 statement) {
    for (; open_accesses_.size() > kept; open_accesses_.pop_back()) {
      u32& last = lifetimes_[open_accesses_.back()].last;
      last = std::max(last, statement);
    }
  }

  const Function& function_;
  std::vector<NodeId> roots_;
  std::vector<u8> effects_;
  std::vector<u8> is_uniform_;  // by value: it is the same for all the units of a cube
  std::vector<Lifetime> lifetimes_;
  std::vector<NodeId> open_accesses_;  // the arrays of the accesses that no barrier has followed yet
  u32 statement_ = 0;
};

/// Sets the `offset` of each shared array, by first fit. It works on the trace, so that every device agrees on how much
/// a kernel needs. The layout stays valid, because no pass moves an access across a barrier.
inline void lay_out_shared_memory(Function& function) {
  if (!contains(function, Op::shared_array)) return;
  struct Block {
    u64 begin, end;
    SharedLifetimes::Lifetime lifetime;
  };
  const SharedLifetimes lifetimes(function);
  std::vector<Block> blocks;  // sorted by `begin`
  for (NodeId id = 0; id < function.node_count(); ++id) {
    Node& node = function.node(id);
    if (node.op != Op::shared_array) continue;
    const u64 bytes = array_bytes(function, node);
    u64 begin = 0;
    for (const Block& block : blocks) {
      if (block.begin < begin + bytes && begin < block.end && block.lifetime.overlaps(lifetimes.of(node))) {
        begin = detail::round_up(block.end, std::max<u64>(node.get<ArrayAttributes>().alignment, 1));
      }
    }
    blocks.insert(std::ranges::upper_bound(blocks, begin, {}, &Block::begin),
                  Block{begin, begin + bytes, lifetimes.of(node)});
    node.attributes.set(&ArrayAttributes::offset, static_cast<u32>(std::min<u64>(begin, highest(Scalar::u32))));
  }
}

}  // namespace cube::ir
