// Writes the function that finds the part of a row in which the assumptions of the steady state hold.
#pragma once

#include <cube/codegen/cpu/rows/origins.hpp>
#include <string>

namespace cube::codegen::cpu {

/// All assumptions hold at the positions in `steady`, and some guard fails at each one outside `live`.
///
/// `assume` takes a condition that holds at `length` positions from `start` on, modulo 2^32. It may thus hold in two
/// pieces of a row, as `x != n - 1` does. `live` must span both, and `steady` takes the one that looks longer.
inline constexpr const char* limits_definitions = R"(#define INLINE_MEMBER __attribute__((always_inline))
struct Interval {
  u64 begin, end;
  INLINE_MEMBER void intersect(u64 from, u64 to) { begin = begin < from ? from : begin, end = end > to ? to : end; }
};
struct Limits {
  u64 width;
  Interval live, steady;
  INLINE_MEMBER void assume(bool holds, bool is_guard) {
    if (!holds) steady.end = 0, live.end = is_guard ? 0 : live.end;
  }
  INLINE_MEMBER void assume(u32 start, u64 length, bool is_guard) {
    const u64 period = 1ull << 32, end = start + length, wrapped = end > period ? end - period : 0;
    wrapped != 0 && start > width / 2 ? steady.intersect(0, wrapped) : steady.intersect(start, end);
    if (is_guard && width <= period) live.intersect(wrapped != 0 ? 0 : start, start < width ? end : wrapped);
  }
};
)";

/// The start and the length of the positions at which a comparison has the expected value.
inline std::string interval_of(const Assumption& test, bool rises_on_left, Scalar type, OriginWriter& origins) {
  const std::string origin = origins.of(rises_on_left ? test.left : test.right);
  const std::string bound = text({"u32(", origins.of(rises_on_left ? test.right : test.left), ")"});
  // These are the values of the rising operand that are equal to the bound, or below it, or above it.
  std::string start = bound, length = "1";
  if (test.op == Op::less && rises_on_left) {
    start = text({static_cast<u32>(lowest(type)), "u"});
    length = text({"(", bound, " - ", start, ")"});
  } else if (test.op == Op::less) {
    start = bound + " + 1";
    length = text({"(", highest(type), "u - ", bound, ")"});
  }
  if (test.expected.truth == (test.op == Op::not_equal)) {
    append(start, {" + ", length});
    length.insert(0, "(1ull << 32) - ");
  }
  return text({start, " - ", origin, ", ", length});
}

/// Defines the function `name`, which narrows limits by the assumptions of one `variation`.
inline std::string limit_function(const char* name, Variation variation, const ir::Function& kernel,
                                  const Assumptions& assumptions, Prelude& prelude) {
  OriginWriter origins(kernel, assumptions, prelude);
  std::string calls;
  for (const Assumption& assumption : assumptions.all()) {
    if (assumption.variation != variation) continue;
    const ir::Value left = assumption.left;
    const std::string condition = assumption.right ? interval_of(assumption, assumptions.follows_position(left),
                                                                 kernel.type(left).scalar, origins)
                                                   : text({assumption.expected.truth ? "" : "!", origins.of(left)});
    append(calls, {"  limits.assume(", condition, ", ", assumption.expected.is_guard ? "true" : "false", ");\n"});
  }
  return text({"INLINE void ", name, "(Limits& limits, const char* info, const u32* cubes, u32 cube_y, u32 cube_z, ",
               "u32 first) {\n", origins.definitions(), calls, "}\n"});
}

}  // namespace cube::codegen::cpu
