// One argument of a launch beside the parameter that takes it, with the types erased.
#pragma once

#include <bit>
#include <cube/core/number.hpp>
#include <cube/ir/signature.hpp>
#include <cube/lang/values/operand_type.hpp>
#include <cube/support/span.hpp>
#include <cube/support/text.hpp>
#include <memory>
#include <string>

namespace cube::detail {

/// Memory that lives as long as a handle or a graph refers to it.
class Allocation;

/// `/` and `%` for a power of two. Every launch does a dozen, and real divisions would take half of its time.
constexpr u64 over(u64 n, u64 power) { return n >> std::countr_zero(power); }
constexpr bool is_multiple(u64 n, u64 power) { return (n & (power - 1)) == 0; }

/// Consecutive scalars of an allocation. There is no allocation behind a default-constructed Buffer.
struct Extent {
  Allocation* allocation = nullptr;
  u64 address = 0;
  u64 bytes = 0;

  bool operator==(const Extent&) const = default;
  u64 end() const { return address + bytes; }
  /// By address, since foreign memory can be wrapped twice.
  bool overlaps(const Extent& other) const { return address < other.end() && other.address < end(); }
};

class KeyVisitor;

/// A struct or a list is one of these that heads it, followed by those of its items. The head is of the kind `comptime`
/// and has the number of items for its `rank`, which so becomes part of the specialization.
struct Argument {
  /// `kind` and `writable` are the kernel's; the rest is filled in when the launch is planned.
  ir::Parameter parameter;
  Form form = {};

  Number number = 0;  ///< of a scalar, or of a comptime value that is a number

  Extent extent = {};  ///< of an array or a tensor
  Span<u64> shape = {}, strides = {};
  u32 struct_bytes = 0;  ///< If it holds structs, `form` is that of a chunk, and all else counts structs.

  u32 inner = 0;                 ///< how many of the Arguments after it are its items, at any depth
  const char* member = nullptr;  ///< its name in the struct that holds it

  const void* comptime = nullptr;
  void (*visit_comptime)(KeyVisitor&, const void*) = nullptr;

  u64 element_bytes() const { return struct_bytes != 0 ? struct_bytes : bytes_of(form.scalar); }
  u64 scalars() const { return over(extent.bytes, bytes_of(form.scalar)); }

  /// What the op `scalar`, `length`, `skew`, `shape` or `stride` gives for this argument, in canonical form.
  u64 read(ir::Op op, u32 axis) const {
    const u64 width = struct_bytes != 0 ? 1 : parameter.type.width;
    const bool is_last = axis + 1 == shape.size();
    if (op == ir::Op::scalar) return number.bits_as(parameter.type.scalar);
    if (op == ir::Op::length) return struct_bytes != 0 ? extent.bytes / struct_bytes : over(scalars(), width);
    if (op == ir::Op::skew) return extent.address % max_access_bytes;
    if (op == ir::Op::shape) return is_last ? over(shape[axis], width) : shape[axis];
    return is_last ? strides[axis] : over(strides[axis], width);
  }
};

/// What messages call it: "argument 2", "argument 2.positions" or "argument 1[3]".
inline std::string argument_name(const Argument* arguments, std::size_t position) {
  std::string name;
  for (std::size_t at = 0; at <= position; ++at) {
    u32 item = 0;
    for (; at + arguments[at].inner < position; ++item) at += 1 + arguments[at].inner;
    if (name.empty()) {
      append(name, {"argument ", item + 1});
    } else if (arguments[at].member != nullptr) {
      append(name, {".", arguments[at].member});
    } else {
      append(name, {"[", item, "]"});
    }
  }
  return name;
}

}  // namespace cube::detail
