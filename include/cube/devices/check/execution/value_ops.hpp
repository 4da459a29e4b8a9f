// Runs the ops that touch no memory: arithmetic, lanes of vectors, pointer arithmetic, guards and printing.
//
// Only the units that ran an op can see its result. So a pure op is also computed for inactive units, wherever that is
// quicker than skipping them.
#pragma once

#include <bit>
#include <cstdio>
#include <cube/devices/check/execution/plane_state.hpp>
#include <cube/ir/evaluate.hpp>
#include <string>
#include <vector>

namespace cube::detail::check {

/// Applies the operator of an atomic or of a reduction.
inline u64 combine(ir::Update update, Scalar type, u64 a, u64 b) {
  u64 out = b;
  if (update != ir::Update::exchange) evaluate(op_of(update), {type, type, 1, &out, &a, &b, &b});
  return out;
}

/// For a `result` that is a NaN or an infinity: reports it if the operands are all finite.
[[gnu::cold]] inline void report_not_finite(PlaneState& plane, const ir::Node& node, Span<u64> operands, u64 result,
                                            u32 u) {
  if (node.op == Op::bit_cast || node.op == Op::select) return;
  std::vector<Number> numbers;
  for (const u64 bits : operands) {
    const Scalar type = node.op == Op::ldexp && !numbers.empty() ? Scalar::i32 : plane.type(node.operands[0]).scalar;
    if (is_float(type) && !ir::evaluation::is_finite(type, bits)) return;
    numbers.push_back(Number::from_bits(type, bits));
  }
  const Number value = Number::from_bits(plane.type(node.result()).scalar, result);
  plane.launch.findings.not_finite(node, numbers, value, plane.first_unit + u);
}

inline void find_new_nans(PlaneState& plane, const ir::Node& node, const ir::Batch& batch) {
  for (const u32 u : EachUnit{plane.active}) {
    if (ir::evaluation::is_finite(batch.result_type, batch.out[u])) continue;
    if (plane.registers.has_undefined() && plane.registers.origins(batch.out)[u] != 0) continue;
    const u64 operands[] = {batch.a[u], batch.b[u], batch.c[u]};
    report_not_finite(plane, node, {operands, node.operands.size()}, batch.out[u], u);
  }
}

/// A result is undefined if an operand is. A `select` depends only on its condition and on the operand that it picks.
inline void propagate_undefined(PlaneState& plane, const ir::Node& node, const ir::Batch& batch) {
  Registers& registers = plane.registers;
  for (const u32 u : EachUnit{plane.active}) {
    const u64 a = registers.origins(batch.a)[u], b = registers.origins(batch.b)[u], c = registers.origins(batch.c)[u];
    const bool takes_b = node.op == Op::select ? batch.a[u] != 0 : b != 0;
    registers.origins(batch.out)[u] = a != 0 ? a : takes_b ? b : c;
  }
}

inline void run_lane_wise(PlaneState& plane, const ir::Node& node) {
  const Span<ir::Value> operands = node.operands;
  const ir::Type type = plane.type(operands[0]);
  for (u32 k = 0; k < type.width; ++k) {
    const ir::Batch batch{type.scalar,
                          plane.type(node.result()).scalar,
                          static_cast<std::size_t>(std::bit_width(plane.active)),
                          plane.row(node.result(), k),
                          plane.row(operands[0], k),
                          plane.row(operands[operands.size() == 1 ? 0 : 1], k),
                          plane.row(operands.back(), k)};
    evaluate(node.op, batch);
    if (plane.registers.has_undefined()) propagate_undefined(plane, node, batch);
    if (plane.launch.settings.finds_nan && is_float(batch.result_type)) find_new_nans(plane, node, batch);
  }
}

/// An `extract` or an `insert`. A lane that is out of range reads as zero, and is not written.
inline void run_lane_access(PlaneState& plane, const ir::Node& node) {
  const ir::Value vector = node.operands[0], out = node.result();
  const u64* const lanes = plane.row(node.operands[1]);
  const u32 width = plane.type(vector).width;
  Registers& registers = plane.registers;
  plane.expect_defined(node, node.operands[1]);
  node.op == Op::insert ? registers.copy(out, vector) : registers.fill(out, 0);
  for (const u32 u : EachUnit{plane.active}) {
    if (lanes[u] >= width) continue;
    node.op == Op::insert ? registers.copy_word(plane.row(out, lanes[u])[u], plane.row(node.operands[2])[u])
                          : registers.copy_word(plane.row(out)[u], plane.row(vector, lanes[u])[u]);
  }
}

inline void run_pointer_arithmetic(PlaneState& plane, const ir::Node& node) {
  const ir::Value from = node.operands[0], out = node.result();
  const u64 bytes = plane.type(out).bytes(), index_mask = highest(plane.function.index_type());
  const u64 *const base = plane.row(from), *const index = plane.row(node.operands[1]);
  const u64* const slice_offset = node.op == Op::element ? plane.row(from, ir::slice_field::offset) : nullptr;
  u64* const pointer = plane.row(out);
  for (u32 u = 0; u < plane.plane_dim; ++u) {
    const u64 position = (index[u] + (slice_offset != nullptr ? slice_offset[u] : 0)) & index_mask;
    pointer[u] = base[u] == null_pointer ? null_pointer : base[u] + position * bytes;
  }
  if (plane.type(out).kind == ir::Kind::checked)
    plane.registers.copy_row(plane.row(out, ir::checked_field::in_bounds),
                             plane.row(from, ir::checked_field::in_bounds));
  if (!plane.registers.has_undefined()) return;
  // An access at an undefined index is masked, so that it causes no further findings.
  Mask defined = plane.expect_defined(node, node.operands[1]);
  if (slice_offset != nullptr) defined &= plane.expect_defined(node, slice_offset, 1);
  for (const u32 u : EachUnit{plane.active & ~defined}) pointer[u] = null_pointer;
}

/// Ends the launch if a bounds check or an assertion has failed for any of the units.
inline void throw_if_failed(PlaneState& plane, const ir::Node& check, Mask failed) {
  if (failed == 0) return;
  const u32 u = lowest_unit(failed);
  plane.launch.findings.throw_fault(check, plane.row(check.operands[1])[u], plane.row(check.operands[2])[u],
                                    plane.first_unit + u);
}

inline void run_bounds_guard(PlaneState& plane, const ir::Node& node) {
  plane.registers.copy(node.result(), node.operands[0]);
  // In canonical form a negative index is above every size.
  const u64 *const index = plane.row(node.operands[1]), *const size = plane.row(node.operands[2]);
  Mask outside = 0;
  for (u32 u = plane.plane_dim; u-- > 0;) outside = outside << 1 | Mask{index[u] >= size[u]};
  Mask failed = outside & plane.expect_defined(node, node.operands[1]);
  failed &= plane.expect_defined(node, node.operands[2]);
  if ((outside & plane.active) == 0) return;
  const Bounds mode = bounds_mode(plane.function, node);
  if (mode == Bounds::report) throw_if_failed(plane, node, failed);
  if (const u32 u = lowest_unit(failed); mode == Bounds::unchecked && failed != 0)
    plane.launch.findings.out_of_bounds(node, index[u], size[u], plane.first_unit + u);
  if (!plane.type(node.result()).is_address()) return;
  for (const u32 u : EachUnit{outside}) plane.row(node.result())[u] = null_pointer;
}

inline void run_nonzero_guard(PlaneState& plane, const ir::Node& node) {
  Findings& findings = plane.launch.findings;
  plane.registers.copy(node.result(), node.operands[0]);
  const Mask defined = plane.expect_defined(node, node.operands[1]);
  for (u32 k = 0; k < plane.type(node.result()).width; ++k) {
    const Mask failed = defined & plane.where(plane.row(node.operands[1], k), 0);
    if (failed == 0) continue;
    const Bounds mode = bounds_mode(plane.function, node);
    if (mode == Bounds::report) findings.throw_fault(node, 0, 0, plane.unit_of(failed));
    if (mode == Bounds::unchecked)
      findings.misuse(node, plane.unit_of(failed), plane.function.texts[node.get<ir::CheckAttributes>().text]);
    for (const u32 u : EachUnit{failed}) plane.row(node.result(), k)[u] = 0;
  }
}

/// The format is printf's, and each of its conversions ends in g, d or u.
inline void run_print(PlaneState& plane, const ir::Node& node) {
  for (const ir::Value operand : node.operands) plane.expect_defined(node, operand);
  const std::string& format = plane.function.texts[node.get<ir::PrintAttributes>().text];
  for (const u32 u : EachUnit{plane.active}) {
    std::string line;
    for (std::size_t i = 0, next = 0; i < format.size(); ++i) {
      if (format[i] != '%' || format[++i] == '%') {
        line += format[i];
        continue;
      }
      const ir::Value operand = node.operands[next++];
      line += Number::from_bits(plane.type(operand).scalar, plane.row(operand)[u]).to_text(6);
      i = format.find_first_of("gdu", i);
    }
    std::fputs(line.c_str(), stdout);
  }
}

}  // namespace cube::detail::check
