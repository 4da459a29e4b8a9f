// One argument of a launch beside the parameter that takes it, with the types erased.
#pragma once

#include <cube/core/number.hpp>
#include <cube/core/span.hpp>
#include <cube/ir/signature.hpp>
#include <cube/lang/form.hpp>
#include <memory>

namespace cube::detail {

class Allocation;

/// Consecutive scalars of an allocation. There is no allocation behind a default-constructed Buffer.
struct Extent {
  Allocation* allocation = nullptr;
  u64 address = 0;
  u64 bytes = 0;
};

struct ComptimeType {
  bool (*same)(const void* given, const void* copied);
  std::shared_ptr<const void> (*copy)(const void*);
};

struct Argument {
  /// `kind` and `writable` are the kernel's; the rest is filled in when the launch is planned.
  ir::Parameter parameter;
  Form form = {};

  Number number = 0;  ///< of a scalar, or of a comptime value that is a number

  Extent extent = {};  ///< of an array or a tensor
  Span<u64> shape = {}, strides = {};

  const void* comptime = nullptr;
  const ComptimeType* comptime_type = nullptr;

  u64 scalars() const { return extent.bytes / bytes_of(form.scalar); }

  /// What the op `scalar`, `length`, `skew`, `shape` or `stride` gives for this argument, in canonical form.
  u64 read(ir::Op op, u32 axis) const {
    const u64 width = parameter.type.width;
    const bool is_last = axis + 1 == shape.size();
    if (op == ir::Op::scalar) return number.bits_as(parameter.type.scalar);
    if (op == ir::Op::length) return scalars() / width;
    if (op == ir::Op::skew) return extent.address % max_access_bytes;
    if (op == ir::Op::shape) return is_last ? shape[axis] / width : shape[axis];
    return is_last ? strides[axis] : strides[axis] / width;
  }
};

}  // namespace cube::detail
