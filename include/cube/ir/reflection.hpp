// Queries that let a generic pass handle any node without knowing its opcode.
#pragma once

#include <algorithm>
#include <cube/ir/builder.hpp>
#include <cube/ir/function.hpp>
#include <string_view>
#include <vector>

namespace cube::ir {

inline bool is_commutative(const Node& node) { return info(node.op).has(trait::commutative); }
inline bool is_terminator(const Node& node) { return info(node.op).has(trait::terminator); }

/// A pure node can be dropped if it is unused. It can be merged with an equal node, provided that it reads no memory or
/// that no write lies between the two.
inline bool is_pure(const Node& node) {
  if (node.op == Op::call) return node.get<CallAttributes>().is_pure;
  return node.op == Op::assembly ? node.get<AssemblyAttributes>().is_pure : info(node.op).has(trait::pure);
}

/// Whether the node allocates a slot or an array.
inline bool is_allocation(const Node& node) { return info(node.op).rule == Rule::pointer && !is_pure(node); }

/// Assembly may access any memory, and a barrier or an atomic may publish and reveal the writes of other units.
inline bool reads_memory(const Node& node) {
  if (node.op == Op::call) return node.get<CallAttributes>().read_end != 0;
  if (node.op == Op::assembly) return !node.get<AssemblyAttributes>().never_reads;
  return info(node.op).has(trait::ordering) || info(node.op).operands.find_first_of("rm") != std::string_view::npos;
}
inline bool writes_memory(const Node& node) {
  if (node.op == Op::call) return node.get<CallAttributes>().written_end != node.get<CallAttributes>().read_end;
  if (node.op == Op::assembly) return !node.get<AssemblyAttributes>().never_writes;
  return info(node.op).has(trait::ordering) || info(node.op).operands.find_first_of("wm") != std::string_view::npos;
}

/// Whether an operand is a pointer through which the node may read, or write.
inline bool reads_through(const Function& function, const Node& node, std::size_t operand) {
  if (node.op == Op::call) return operand < node.get<CallAttributes>().read_end;
  if (node.op == Op::assembly) return reads_memory(node) && function.type(node.operands[operand]).is_address();
  const char kind = info(node.op).operand_kind(operand);
  return kind == 'r' || kind == 'm';
}
inline bool writes_through(const Function& function, const Node& node, std::size_t operand) {
  if (node.op == Op::call)
    return operand >= node.get<CallAttributes>().read_end && operand < node.get<CallAttributes>().written_end;
  if (node.op == Op::assembly) return writes_memory(node) && function.type(node.operands[operand]).is_address();
  const char kind = info(node.op).operand_kind(operand);
  return kind == 'w' || kind == 'm';
}

inline bool is_multicast(const Node& node) {
  return node.op == Op::tensor_load && node.get<TileCopyAttributes>().is_multicast;
}

/// Whether the node reaches, or gives a pointer to, its first operand's counterpart in another cube of the cluster.
inline bool reaches_other_cubes(const Node& node) {
  return node.op == Op::in_cube || node.op == Op::cluster_arrive || is_multicast(node);
}

/// The slot that a load or a store accesses. For any other node or pointer, it is no value.
inline Value accessed_slot(const Function& function, const Node& node) {
  const bool is_access = node.op == Op::load || node.op == Op::store;
  return is_access && function.type(node.operands[0]).space == Space::slot ? node.operands[0] : Value{};
}

/// For each value that is a pointer or holds one, its *root*: the buffer or allocation that it points into.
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
inline bool is_read_only(const Function& function, const Node& root) {
  if (root.op != Op::buffer) return root.op == Op::constant_array;
  const Parameter& parameter = function.signature.parameters[root.get<ArgumentAttributes>().parameter];
  return !parameter.writable && !parameter.aliased;
}

/// For each parameter, whether `accesses` holds for some operand that points into it.
inline std::vector<u8> accessed_parameters(const Function& function,
                                           bool (*accesses)(const Function&, const Node&, std::size_t operand)) {
  const std::vector<NodeId> roots = find_roots(function);
  std::vector<u8> accessed(function.signature.parameters.size());
  for (const Node& node : function.nodes()) {
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      if (!accesses(function, node, i)) continue;
      const Node& root = function.node(roots[node.operands[i].id]);
      if (root.op == Op::buffer) accessed[root.get<ArgumentAttributes>().parameter] = 1;
    }
  }
  return accessed;
}

inline std::vector<u8> read_parameters(const Function& function) {
  return accessed_parameters(function, reads_through);
}

inline std::vector<u8> written_parameters(const Function& function) {
  std::vector<u8> written = accessed_parameters(function, writes_through);
  // Assembly counts as writing through all its pointers, but it must not write to a const parameter.
  for (std::size_t i = 0; i < written.size(); ++i) written[i] &= function.signature.parameters[i].writable;
  return written;
}

inline bool contains(const Function& function, Op op) {
  return std::ranges::any_of(function.nodes(), [&](const Node& node) { return node.op == op; });
}

/// Whether a check of this function, or of another in its program, may make the launch fail.
inline bool may_fail(const Function& function) {
  return function.signature.may_fail_elsewhere || contains(function, Op::report);
}

/// Whether the node runs code that the IR around it cannot see.
inline bool is_opaque(const Node& node) { return node.op == Op::assembly || node.op == Op::call; }

/// Makes a node like `model`, which belongs to `source`, but with other operands and as yet without regions.
inline Node& rebuild(Builder& builder, const Function& source, const Node& model, Span<Value> operands) {
  const Values declared = declares_results(info(model.op).rule) ? model.results : Values{};
  return builder.add(model.op, operands, model.attributes, types_of(source, declared));
}

}  // namespace cube::ir
