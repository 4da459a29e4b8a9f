// What generic passes ask about a node, so that none of them has to know the opcodes.
#pragma once

#include <cube/ir/builder.hpp>
#include <cube/ir/function.hpp>
#include <cube/support/span.hpp>
#include <vector>

namespace cube::ir {

// A node's opcode and operands are its members `op` and `operands`, to read and to rewrite.

inline bool is_commutative(const Node& node) { return info(node.op).has(trait::commutative); }
inline bool is_terminator(const Node& node) { return info(node.op).has(trait::terminator); }

/// A pure node can be dropped if unused, and merged with its twin if no write lies between or it reads no memory.
inline bool is_pure(const Node& node) {
  return node.op == Op::assembly ? node.get<AssemblyAttributes>().is_pure : info(node.op).has(trait::pure);
}

/// Whether the node is fresh memory: a slot or an array.
inline bool is_allocation(const Node& node) { return info(node.op).rule == Rule::pointer && !is_pure(node); }

/// Assembly may reach any memory, and a barrier or an atomic may publish and reveal the writes of other units.
inline bool reads_memory(const Node& node) {
  if (node.op == Op::assembly) return !node.get<AssemblyAttributes>().never_reads;
  return info(node.op).has(trait::ordering) || info(node.op).operands.find_first_of("rm") != std::string_view::npos;
}
inline bool writes_memory(const Node& node) {
  if (node.op == Op::assembly) return !node.get<AssemblyAttributes>().never_writes;
  return info(node.op).has(trait::ordering) || info(node.op).operands.find_first_of("wm") != std::string_view::npos;
}

inline bool reads_through(const Function& function, const Node& node, std::size_t operand) {
  if (node.op != Op::assembly)
    return info(node.op).operand_kind(operand) == 'r' || info(node.op).operand_kind(operand) == 'm';
  return reads_memory(node) && function.type(node.operands[operand]).is_address();
}
inline bool writes_through(const Function& function, const Node& node, std::size_t operand) {
  if (node.op != Op::assembly)
    return info(node.op).operand_kind(operand) == 'w' || info(node.op).operand_kind(operand) == 'm';
  return writes_memory(node) && function.type(node.operands[operand]).is_address();
}

/// The slot that a load or a store accesses, if it is one.
inline Value accessed_slot(const Function& function, const Node& node) {
  const bool is_access = node.op == Op::load || node.op == Op::store;
  return is_access && function.type(node.operands[0]).space == Space::slot ? node.operands[0] : Value{};
}

/// For each value that is a pointer or holds one, the buffer or allocation that it points into.
inline std::vector<NodeId> find_roots(const Function& function) {
  std::vector<NodeId> roots(function.value_count(), no_id);
  // A node comes after its operands in the arena, and derives a pointer only from its first.
  for (const Node& node : function.nodes()) {
    if (node.results.size() != 1 || function.type(node.result()).is_value()) continue;
    roots[node.result().id] = node.operands.empty() ? node.id : roots[node.operands[0].id];
  }
  return roots;
}

/// Whether nothing can write to the memory of a root while the kernel runs.
inline bool is_unchanging(const Function& function, const Node& root) {
  if (root.op != Op::buffer) return root.op == Op::constant_array;
  const Parameter& parameter = function.signature.parameters[root.get<ArgumentAttributes>().parameter];
  return !parameter.writable && !parameter.aliased;
}

/// For each parameter, whether the kernel can write through it.
inline std::vector<u8> written_parameters(const Function& function) {
  const std::vector<NodeId> roots = find_roots(function);
  std::vector<u8> written(function.signature.parameters.size());
  for (const Node& node : function.nodes()) {
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      if (!writes_through(function, node, i)) continue;
      const Node& root = function.node(roots[node.operands[i].id]);
      if (root.op == Op::buffer) {
        const u32 parameter = root.get<ArgumentAttributes>().parameter;
        written[parameter] = function.signature.parameters[parameter].writable;
      }
    }
  }
  return written;
}

/// For each parameter, whether the kernel can read through it.
inline std::vector<u8> read_parameters(const Function& function) {
  const std::vector<NodeId> roots = find_roots(function);
  std::vector<u8> read(function.signature.parameters.size());
  for (const Node& node : function.nodes()) {
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      if (!reads_through(function, node, i)) continue;
      const Node& root = function.node(roots[node.operands[i].id]);
      if (root.op == Op::buffer) read[root.get<ArgumentAttributes>().parameter] = 1;
    }
  }
  return read;
}

inline bool contains(const Function& function, Op op) {
  for (const Node& node : function.nodes()) {
    if (node.op == op) return true;
  }
  return false;
}

inline void append_types(std::vector<Type>& types, const Function& function, Values values) {
  for (u32 i = 0; i < values.size(); ++i) types.push_back(function.type(values[i]));
}

/// Whether a unit takes `arm` of a branch of `source`, if `subject` stands for what that tests.
inline Value takes_arm(Builder& builder, const Function& source, const Node& branch, Value subject, RegionId arm) {
  const bool is_first = arm == branch.regions[0];
  if (branch.op == Op::if_) return is_first ? subject : builder.value(Op::bit_not, {subject});
  Value matches = builder.zero(boolean);
  for (const RegionId other : is_first ? Span<RegionId>(branch.regions) : Span<RegionId>(&arm, 1)) {
    for (const u64 label : source.region(other).labels) {
      const Value is_label = builder.value(Op::equal, {subject, builder.constant(builder.type(subject), label)});
      matches = builder.value(Op::bit_or, {matches, is_label});
    }
  }
  return is_first ? builder.value(Op::bit_not, {matches}) : matches;
}

/// Makes a node like `model`, which belongs to `source`, but with other operands and as yet without regions.
inline Node& rebuild(Builder& builder, const Function& source, const Node& model, Span<Value> operands) {
  std::vector<Type> declared;
  if (declares_results(info(model.op).rule)) append_types(declared, source, model.results);
  return builder.add(model.op, operands, model.attributes, declared);
}

}  // namespace cube::ir
