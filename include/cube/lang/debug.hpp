// print and assert_.
#pragma once

#include <cube/lang/logic.hpp>
#include <cube/lang/record/control.hpp>
#include <cube/support/span.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace cube {
namespace detail {
namespace record {

/// What CUDA's printf takes in one call.
inline constexpr std::size_t max_printed_numbers = 32;

/// Adds a value's conversions to a printf format, and its lanes, widened to 64 bits, to the operands.
inline void add_printed(ir::Value value, std::string& format, std::vector<ir::Value>& operands) {
  Trace& trace = Trace::current();
  const ir::Type type = trace.type(value);
  const Scalar wide = is_float(type.scalar) ? Scalar::f64 : is_signed(type.scalar) ? Scalar::i64 : Scalar::u64;
  std::string lanes;
  for (u32 k = 0; k < type.width; ++k) {
    operands.push_back(trace.cast(trace.value(Op::extract, {value, trace.constant(trace.index_type(), k)}), wide));
    append_item(lanes, {wide == Scalar::f64 ? "%g" : wide == Scalar::i64 ? "%lld" : "%llu"});
  }
  format += type.width == 1 ? lanes : text({"[", lanes, "]"});
}

inline void print(std::string_view pattern, Span<ir::Value> values) {
  Trace& trace = Trace::current();
  std::string format;
  std::vector<ir::Value> operands;
  std::size_t placeholders = 0;
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    const char c = pattern[i];
    if (pattern.substr(i).starts_with("{}")) {
      if (placeholders < values.size()) add_printed(values[placeholders], format, operands);
      ++placeholders;
      ++i;
      continue;
    }
    if (c == '\0' || ((c == '{' || c == '}') && (++i == pattern.size() || pattern[i] != c))) {
      trace.fail({"print cannot read the format ", quote(pattern), ". Write {} for a value, and {{ or }} for a brace"});
    }
    format.append(c == '%' ? 2 : 1, c);
  }
  if (placeholders != values.size()) {
    trace.fail({"the format ", quote(pattern), " has ", placeholders, " placeholders, but print was given ",
                values.size(), " values. Write one {} for each"});
  }
  if (operands.size() > max_printed_numbers) {
    trace.fail(
        {"one print takes up to ", max_printed_numbers, " numbers, and this has ", operands.size(), ". Split it"});
  }
  trace.add(Op::print, operands, ir::PrintAttributes{.text = trace.intern(format)});
}

inline void assertion(ir::Value holds, const std::string& message) {
  Trace& trace = Trace::current();
  const ir::Value none = trace.zero(trace.index_type());
  trace.add(Op::report, {holds, none, none}, ir::CheckAttributes{.text = trace.intern(message), .is_assertion = true});
  jump(Op::exit, trace.value(Op::bit_not, {holds}));
}

}  // namespace record

namespace proxy {

/// A format, and the user's line.
struct Format {
  template <std::convertible_to<std::string_view> S>
  Format(const S& string, SourceLocation at = SourceLocation::here()) : pattern(string), location(at) {}

  std::string_view pattern;
  SourceLocation location;
};

}  // namespace proxy
}  // namespace detail

/// Each unit that gets here writes `format` to the host's stdout, with a value in the place of each `{}`. The text is
/// there by the next `sync`.
template <detail::Operand... X>
void print(detail::proxy::Format format, X... values) {
  detail::Trace::current(format.location);
  detail::record::print(format.pattern, {detail::recorded(values)...});
}

/// Where the condition is false the unit ends, and the next `sync` or `download` throws an AssertionError. The kernel's
/// Bounds and NDEBUG do not turn it off.
inline void assert_(const detail::proxy::Condition& condition, std::string_view message = {}) {
  detail::record::assertion(condition.value, std::string(message));
}

}  // namespace cube
