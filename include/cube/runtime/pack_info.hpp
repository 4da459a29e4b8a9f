// Fills the launch information, from the same layout that the kernel's code reads it by.
#pragma once

#include <bit>
#include <cstring>
#include <cube/ir/signature.hpp>
#include <cube/runtime/argument.hpp>

namespace cube::detail {

/// `out` has room for `layout.bytes`.
inline void pack_info(const ir::InfoLayout& layout, Span<Argument> arguments, const ir::ReportHeader& header,
                      void* out) {
  static_assert(std::endian::native == std::endian::little, "a value's own bytes must be the first of its 64 bits");
  if (layout.has_report_header) std::memcpy(out, &header, sizeof header);
  for (const ir::InfoField& field : layout.fields) {
    const u64 bits = arguments[field.attributes.index].read(field.source, field.attributes.axis);
    std::memcpy(static_cast<char*>(out) + field.offset, &bits, bytes_of(field.type));
  }
}

}  // namespace cube::detail
