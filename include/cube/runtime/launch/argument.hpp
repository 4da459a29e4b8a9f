// Argument: one argument of a launch together with the parameter that takes it, with the types erased.
#pragma once

#include <bit>
#include <cube/core/number.hpp>
#include <cube/ir/signature.hpp>
#include <cube/lang/values/operand_type.hpp>
#include <cube/support/span.hpp>
#include <cube/support/text.hpp>
#include <string>

namespace cube::detail {

class Allocation;
class KeyVisitor;

/// No memory is as large as this, or lies beyond it. Below it, sums of addresses and sizes cannot overflow.
inline constexpr u64 address_limit = u64{1} << 62;

/// `/` and `%` for a power of two. Every launch does a dozen, and real divisions would take half of its time.
constexpr u64 divide_by_power(u64 n, u64 power) { return n >> std::countr_zero(power); }
constexpr bool is_multiple(u64 n, u64 power) { return (n & (power - 1)) == 0; }

/// A range of bytes of an allocation. There is no allocation behind a default-constructed Buffer.
struct Extent {
  Allocation* allocation = nullptr;
  u64 address = 0;
  u64 bytes = 0;

  bool operator==(const Extent&) const = default;
  u64 end() const { return address + bytes; }
  /// It compares addresses and not allocations, since foreign memory can be wrapped twice.
  bool overlaps(const Extent& other) const { return address < other.end() && other.address < end(); }
};

/// A struct or a list is flattened into a header, followed by the Arguments of its items. The header has the kind
/// `comptime`, and the number of items as its `rank`, which makes that number part of the specialization's key.
struct Argument {
  /// `kind` and `writable` come from the kernel's signature, and `reversed` from the view. `plan_launch` fills in the
  /// rest.
  ir::Parameter parameter;
  OperandType type = {};

  Number number = 0;  ///< of a scalar, or of a comptime value that is a number

  Extent extent = {};  ///< of an array or a tensor
  Span<u64> shape = {}, strides = {};
  u32 struct_bytes = 0;  ///< If it holds structs, `type` is that of a chunk, and the shape and strides count structs.

  u32 descendants = 0;           ///< how many of the Arguments after it are its items, at any depth
  const char* member = nullptr;  ///< its name in the struct that holds it

  const void* comptime = nullptr;
  void (*visit_comptime)(KeyVisitor&, const void*) = nullptr;

  u64 element_bytes() const { return struct_bytes != 0 ? struct_bytes : bytes_of(type.scalar); }
  u64 scalars() const { return divide_by_power(extent.bytes, bytes_of(type.scalar)); }

  /// What the op `scalar`, `length`, `skew`, `shape` or `stride` gives for this argument, in canonical form.
  u64 read(ir::Op op, u32 axis) const {
    if (op == ir::Op::scalar) return number.bits_as(parameter.type.scalar);
    const u64 width = struct_bytes != 0 ? 1 : parameter.type.width;
    const bool is_last = axis + 1 == shape.size();
    if (op == ir::Op::length)
      return struct_bytes != 0 ? extent.bytes / struct_bytes : divide_by_power(scalars(), width);
    if (op == ir::Op::skew) return extent.address % max_access_bytes;
    if (op == ir::Op::shape) return is_last ? divide_by_power(shape[axis], width) : shape[axis];
    return is_last ? strides[axis] : divide_by_power(strides[axis], width);
  }
};

/// An argument's name in messages: "argument 2", "argument 2.positions" or "argument 1[3]".
inline std::string argument_name(const Argument* arguments, std::size_t position) {
  std::string name;
  for (std::size_t at = 0; at <= position; ++at) {
    u32 item = 0;
    for (; at + arguments[at].descendants < position; ++item) at += 1 + arguments[at].descendants;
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
