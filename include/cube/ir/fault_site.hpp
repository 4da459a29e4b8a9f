// A bounds check in the user's source, and the message for its failure on any device.
#pragma once

#include <cube/core/number.hpp>
#include <cube/ir/function.hpp>
#include <string>

namespace cube::ir {

struct FaultSite {
  detail::Location location;
  std::string subject;
  Scalar index_type;

  /// Of a guard or a report.
  static FaultSite of(const Function& function, const Node& check) {
    return {check.location, function.texts[check.attributes.index], function.type(check.operands[1]).scalar};
  }

  std::string describe(const std::string& kernel, u64 index_bits, u64 size, bool is_checked = true) const {
    const auto index = detail::Number::from_bits(index_type, canonical(index_type, index_bits));
    return detail::text(
        {message_prefix(kernel, location), "index ", index.to_text(), " is out of bounds for ", subject, ", of size ",
         size, ". Guard the access, as in if_(i < size, ...)",
         is_checked ? ", or let Bounds::mask skip such accesses" : ": it is unchecked, so a GPU would carry it out"});
  }
};

}  // namespace cube::ir
