// A bounds check or an assertion in the user's source, and the message for its failure on any device.
#pragma once

#include <cube/core/number.hpp>
#include <cube/ir/function.hpp>
#include <string>

namespace cube::ir {

enum class FaultKind : u8 {
  bounds,
  assertion,
  finding,  ///< which only the `check` device makes
};

struct FaultSite {
  detail::Location location;
  std::string subject;
  Scalar index_type;
  FaultKind kind;

  /// Of a guard or a report.
  static FaultSite of(const Function& function, const Node& check) {
    const bool is_unchecked = check.has_flag(flag::unchecked) || function.signature.options.bounds == Bounds::unchecked;
    const FaultKind of_report = check.has_flag(flag::assertion) ? FaultKind::assertion : FaultKind::bounds;
    return {check.location, function.texts[check.attributes.index], function.type(check.operands[1]).scalar,
            check.op == Op::report ? of_report
            : is_unchecked         ? FaultKind::finding
                                   : FaultKind::bounds};
  }

  std::string describe(const std::string& kernel, u64 index_bits, u64 size) const {
    const std::string prefix = message_prefix(kernel, location);
    if (kind == FaultKind::assertion)
      return detail::text({prefix, "an assertion failed", subject.empty() ? "" : ": ", subject});
    const auto index = detail::Number::from_bits(index_type, canonical(index_type, index_bits));
    return detail::text({prefix, "index ", index.to_text(), " is out of bounds for ", subject, ", of size ", size,
                         ". Guard the access, as in if_(i < size, ...)",
                         kind == FaultKind::bounds ? ", or let Bounds::mask skip such accesses"
                                                   : ": it is unchecked, so a GPU would carry it out"});
  }
};

}  // namespace cube::ir
