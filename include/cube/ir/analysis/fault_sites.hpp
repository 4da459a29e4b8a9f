// A bounds check or an assertion in the user's source, and the message for its failure on any device.
#pragma once

#include <cstring>
#include <cube/core/number.hpp>
#include <cube/ir/function.hpp>
#include <string>

namespace cube::ir {

enum class FaultKind : u8 {
  bounds,
  assertion,
  check_error,  ///< a fault that the `check` device detects. The other devices detect some of those too.
};

/// The Bounds that apply to one guard. A fault that masking cannot repair, such as a misaligned slice, is reported.
inline Bounds bounds_mode(const Function& function, const Node& guard) {
  const auto check = guard.get<CheckAttributes>();
  const Bounds mode = check.is_unchecked ? Bounds::unchecked : function.signature.options.bounds;
  return mode == Bounds::mask && check.is_unmaskable ? Bounds::report : mode;
}

struct FaultSite {
  SourceLocation location;
  std::string subject;  ///< the check's text: what is indexed, or a message
  Scalar index_type;
  FaultKind kind;
  bool is_unmaskable;
  bool is_index_narrowed = false;
  bool is_whole_message = false;

  /// Of a guard or a report.
  static FaultSite of(const Function& function, const Node& check) {
    const auto attributes = check.get<CheckAttributes>();
    return {check.location,
            function.texts[attributes.text],
            function.type(check.operands[1]).scalar,
            kind_of(function, check),
            attributes.is_unmaskable,
            attributes.is_index_narrowed,
            check.op == Op::guard_nonzero || attributes.is_whole_message};
  }

  static FaultKind kind_of(const Function& function, const Node& check) {
    if (is_guard(check.op))
      return bounds_mode(function, check) == Bounds::unchecked ? FaultKind::check_error : FaultKind::bounds;
    const auto report = check.get<CheckAttributes>();
    if (report.is_assertion) return FaultKind::assertion;
    return report.is_check_error ? FaultKind::check_error : FaultKind::bounds;
  }

  std::string describe(const std::string& kernel, u64 index_bits, u64 size) const {
    const std::string prefix = detail::message_prefix(kernel, location);
    if (kind == FaultKind::assertion)
      return detail::text({prefix, "an assertion failed", subject.empty() ? "" : ": ", subject});
    if (is_whole_message) return prefix + subject;
    const auto index =
        detail::Number::from_bits(is_index_narrowed ? Scalar::u64 : index_type, canonical(index_type, index_bits));
    if (is_unmaskable) {
      const std::size_t placeholder = subject.rfind("{}");
      std::string rest = subject.substr(placeholder + 2);
      if (const std::size_t place = rest.find("{size}"); place != std::string::npos)
        rest.replace(place, std::strlen("{size}"), detail::text({size}));
      return detail::text({prefix, subject.substr(0, placeholder), index.to_text(), rest});
    }
    return detail::text({prefix, "index ", index.to_text(), " is out of bounds for ", subject, ", of size ", size,
                         ". Guard the access, as in if_(i < size, ...)",
                         kind == FaultKind::bounds ? ", or let Bounds::mask skip such accesses"
                                                   : ": it is unchecked, so a GPU would carry it out"});
  }
};

}  // namespace cube::ir
