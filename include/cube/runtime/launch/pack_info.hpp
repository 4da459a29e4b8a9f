// Packs a launch's scalars, sizes and strides, using the same InfoLayout as the kernel's code that reads them.
#pragma once

#include <bit>
#include <cstring>
#include <cube/ir/intrinsics/reciprocal.hpp>
#include <cube/ir/signature.hpp>
#include <cube/runtime/launch/argument.hpp>

namespace cube::detail {

/// What an op of the launch information gives, in canonical form.
inline u64 read_info(Span<Argument> arguments, ir::Op op, const ir::Attributes& attributes) {
  if (op != ir::Op::reciprocal) {
    const auto [parameter, axis] = attributes.get<ir::ArgumentAttributes>();
    return arguments[parameter].read(op, axis);
  }
  const auto of = attributes.get<ir::ReciprocalAttributes>();
  const u64 divisor = arguments[of.argument.parameter].read(of.source, of.argument.axis);
  return reciprocal_part(of.part, of.type, canonical(of.type, divisor));
}

/// `out` has room for `layout.bytes`.
inline void pack_info(const ir::InfoLayout& layout, Span<Argument> arguments, const ir::ReportHeader& header,
                      void* out) {
  static_assert(std::endian::native == std::endian::little, "a value's own bytes must be the first of its 64 bits");
  if (layout.has_report_header) std::memcpy(out, &header, sizeof header);
  for (const ir::InfoField& field : layout.fields) {
    const u64 bits = read_info(arguments, field.source, field.attributes);
    char* const to = static_cast<char*>(out) + field.offset;
    // With a constant size, a copy is one instruction and not a call.
    if (const u32 bytes = bytes_of(field.type); bytes == 4) {
      std::memcpy(to, &bits, 4);
    } else if (bytes == 8) {
      std::memcpy(to, &bits, 8);
    } else {
      std::memcpy(to, &bits, bytes);
    }
  }
}

/// Fills the array of pointers that cuLaunchKernel takes, and returns its end. A buffer's entry points to its address.
/// Other arguments get an entry only if there are `scalars`, and point to successive ones.
inline const void** list_parameters(Span<Argument> arguments, const u64* scalars, const void** out) {
  for (const Argument& argument : arguments) {
    if (argument.parameter.is_buffer()) {
      *out++ = &argument.extent.address;
    } else if (scalars != nullptr) {
      *out++ = scalars++;
    }
  }
  return out;
}

}  // namespace cube::detail
