// Output and checks in a kernel: print, assert_ and check_bounds.
#pragma once

#include <cube/lang/logic.hpp>
#include <cube/lang/operators.hpp>
#include <cube/lang/record/control.hpp>
#include <cube/support/span.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace cube {
namespace detail {
namespace record {

/// The most arguments that one call of CUDA's printf takes.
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

inline void assertion(ir::Value condition, const std::string& message) {
  Trace& trace = Trace::current();
  const ir::Value none = trace.zero(trace.index_type());
  trace.add(Op::report, {condition, none, none},
            ir::CheckAttributes{.text = trace.intern(message), .is_assertion = true});
  // The other units still need this one's part of the tile.
  if (!trace.is_in_tile_function()) jump(Op::exit, trace.value(Op::bit_not, {condition}));
}

inline void report_bounds(ir::Value is_in_range, ir::Value index, ir::Value size, const std::string& message) {
  Trace& trace = Trace::current();
  if (message.find("{}") == std::string::npos) {
    trace.fail({"the message ", quote(message), " of check_bounds has no place for the index. Write {} in it"});
  }
  trace.add(Op::report, {is_in_range, index, trace.cast(size, trace.function().index_type())},
            ir::CheckAttributes{.text = trace.intern(message), .is_unmaskable = true});
}

}  // namespace record

}  // namespace detail

namespace proxy {

/// A format string with the user's line, which a variadic function cannot take as a default argument.
struct Format {
  template <std::convertible_to<std::string_view> S>
  Format(const S& string, SourceLocation at = SourceLocation::here()) : pattern(string), location(at) {}

  std::string_view pattern;
  SourceLocation location;
};

}  // namespace proxy

/// Each unit that gets here writes `format` to the host's stdout, with a value in the place of each `{}`. The text is
/// there by the next `sync`.
template <concepts::Operand... X>
void print(proxy::Format format, X... values) {
  detail::Trace::current(format.location);
  detail::record::print(format.pattern, {detail::recorded(values)...});
}

/// Where the condition is false the unit ends, and the next `sync` or `download` throws an AssertionError. The kernel's
/// Bounds and NDEBUG do not turn it off.
inline void assert_(const proxy::Condition& condition, std::string_view message = {}) {
  detail::record::assertion(condition.value, std::string(message));
}

/// A bounds check with the author's own message. It returns whether `0 <= index < size`. Where that is false the unit
/// goes on, and the next `sync` or `download` throws a BoundsError, whatever the kernel's Bounds. In the message, `{}`
/// stands for the index, and a later `{size}` for the size.
template <concepts::DeviceValue I, concepts::Operand N>
proxy::Value<bool> check_bounds(const I& index, N size, std::string_view message,
                                SourceLocation at = SourceLocation::here()) {
  using namespace detail;
  const proxy::Value<value_t<I>> position(proxy::Index(index, at).value);
  const proxy::Value<value_t<N>> limit(proxy::Index(size, at).value);
  proxy::Value<bool> is_in_range = position >= 0 && position < limit;
  record::report_bounds(recorded(is_in_range), recorded(position), recorded(limit), std::string(message));
  return is_in_range;
}

}  // namespace cube
