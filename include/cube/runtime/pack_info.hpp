// Fills the launch information, from the same layout that the kernel's code reads it by.
#pragma once

#include <bit>
#include <cstring>
#include <cube/ir/reciprocal.hpp>
#include <cube/ir/signature.hpp>
#include <cube/runtime/argument.hpp>

namespace cube::detail {

/// What an op of the launch information gives, in canonical form.
inline u64 read_info(Span<Argument> arguments, ir::Op op, const ir::Attributes& attributes) {
  const Argument& argument = arguments[attributes.index];
  if (op != ir::Op::reciprocal) return argument.read(op, attributes.axis);
  const auto [source, type] = ir::Divisor::of(attributes);
  return reciprocal_part(static_cast<ir::Reciprocal>(attributes.flags), type,
                         canonical(type, argument.read(source, attributes.axis)));
}

/// `out` has room for `layout.bytes`.
inline void pack_info(const ir::InfoLayout& layout, Span<Argument> arguments, const ir::ReportHeader& header,
                      void* out) {
  static_assert(std::endian::native == std::endian::little, "a value's own bytes must be the first of its 64 bits");
  if (layout.has_report_header) std::memcpy(out, &header, sizeof header);
  for (const ir::InfoField& field : layout.fields) {
    const u64 bits = read_info(arguments, field.source, field.attributes);
    std::memcpy(static_cast<char*>(out) + field.offset, &bits, bytes_of(field.type));
  }
}

}  // namespace cube::detail
