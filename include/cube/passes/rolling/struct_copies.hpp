// Turns the copy of a large struct from memory to memory into a loop.
//
// A trace loads all of a struct's scalars before it stores any. With hundreds of them live across as many checked
// accesses, a compiler takes most of a minute, and spills them all.
#pragma once

#include <cube/ir/analysis/effects.hpp>
#include <cube/ir/finish/dead_code.hpp>
#include <cube/ir/rewriter.hpp>
#include <optional>
#include <vector>

namespace cube::ir {

class StructCopyRoller final : public Rewriter {
 public:
  /// A shorter copy is better left in registers, where all its loads are in flight at once.
  static constexpr u32 min_scalars = 64;

  using Rewriter::Rewriter;

 private:
  /// A scalar of a struct in memory.
  struct Member {
    Value start;  ///< points to the struct's first chunk
    u64 begin, end;
  };

  struct Copy {
    const Node *store, *load;
    Member to, from;
  };

  std::optional<Member> member_at(Value pointer) const {
    const Node& lane = source.definition(pointer);
    if (lane.op != Op::lane_pointer || !source.is_constant(lane.operands[1])) return {};
    const Node& lanes = source.definition(lane.operands[0]);
    if (lanes.op != Op::reinterpret) return {};
    const Node& chunk = source.definition(lanes.operands[0]);
    if (chunk.op != Op::offset || !source.is_constant(chunk.operands[1])) return {};
    const u64 bytes = source.type(pointer).bytes();
    const u64 begin = source.constant_bits(chunk.operands[1]) * source.type(chunk.result()).bytes() +
                      source.constant_bits(lane.operands[1]) * bytes;
    return Member{chunk.operands[0], begin, begin + bytes};
  }

  /// A store of what was loaded from a member that still holds it. Nothing else has been written since the node
  /// `since`.
  std::optional<Copy> as_copy(const Node& store, const Member& to, NodeId since) const {
    const Node& load = source.definition(store.operands[1]);
    const std::optional<Member> from = load.op == Op::load ? member_at(load.operands[0]) : std::nullopt;
    if (!from || source.type(from->start).element() != source.type(to.start).element()) return {};
    const Node &read = source.node(roots_[from->start.id]), &written = source.node(roots_[to.start.id]);
    // Two structs of one array are the same or apart, so their members at one offset are too.
    const bool is_apart = &read == &written ? from->begin == to.begin : !is_aliased(read);
    const bool is_current = is_read_only(source, read) || (load.parent == store.parent && load.id >= since);
    return is_apart && is_current ? std::optional(Copy{&store, &load, to, *from}) : std::nullopt;
  }

  bool is_aliased(const Node& root) const {
    return root.op == Op::buffer && source.signature.parameters[root.get<ArgumentAttributes>().parameter].aliased;
  }

  /// The stores of one assignment go to rising members of one struct, with no other node between them.
  void rewrite_region(RegionId region) override {
    std::vector<Copy> run;
    std::optional<Member> previous;
    NodeId last_write = 0, before_assignment = 0;
    for (const NodeId id : source.region(region).nodes) {
      const Node& node = source.node(id);
      const std::optional<Member> to = node.op == Op::store ? member_at(node.operands[0]) : std::nullopt;
      if (!to || !previous || to->start != previous->start || to->begin < previous->end) before_assignment = last_write;
      const std::optional<Copy> copy = to ? as_copy(node, *to, before_assignment) : std::nullopt;
      if (!copy || (!run.empty() && !continues(run.back(), *copy))) write_run(std::exchange(run, {}));
      copy ? run.push_back(*copy) : rewrite_nodes({id});
      previous = to;
      if ((effects_[id] & effect::writes) != 0) last_write = id + 1;
    }
  }

  static bool continues(const Copy& earlier, const Copy& later) {
    return earlier.to.start == later.to.start && earlier.to.end == later.to.begin &&
           earlier.from.start == later.from.start && earlier.from.end == later.from.begin;
  }

  /// The loop takes the whole chunks, and the stores before and after those stay.
  void write_run(Span<Copy> run) {
    if (run.empty()) return;
    const Copy& first = run.front();
    const u64 bytes = source.type(first.to.start).bytes(), shift = first.from.begin - first.to.begin;
    const bool rolls = run.size() >= min_scalars && shift % bytes == 0;
    const u64 begin = detail::round_up(first.to.begin, bytes), end = rolls ? run.back().to.end / bytes * bytes : 0;
    for (const Copy& copy : run) {
      if (copy.to.begin < begin || copy.to.end > end) rewrite_nodes({copy.store->id});
    }
    if (!rolls) return;
    builder.location = first.store->location;
    Node& loop = builder.add(Op::for_, {index_constant(0), index_constant((end - begin) / bytes), index_constant(1)});
    builder.inside(builder.add_region(loop), [&] {
      const auto chunk = [&](Value start, u64 offset) {
        return binary(Op::offset, mapped(start),
                      binary(Op::add, counter_of(result, loop), index_constant(offset / bytes)));
      };
      const Value loaded = builder.value(Op::load, {chunk(first.from.start, begin + shift)}, first.load->attributes);
      builder.add(Op::store, {chunk(first.to.start, begin), loaded}, first.store->attributes);
      builder.add(Op::continue_, {});
    });
  }

  const std::vector<NodeId> roots_ = find_roots(source);
  const std::vector<u8> effects_ = find_effects(source);
};

inline bool may_copy_large_struct(const Function& function) {
  u32 members = 0;
  for (const Node& node : function.nodes())
    members += node.op == Op::store && function.definition(node.operands[0]).op == Op::lane_pointer;
  return members >= StructCopyRoller::min_scalars;
}

/// For a finished trace.
inline Function roll_struct_copies(const Function& function) {
  return remove_dead_code(StructCopyRoller(function).run());
}

}  // namespace cube::ir
