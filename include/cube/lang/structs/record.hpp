// Records structs. The IR has none: while tracing, a struct is the list of its scalars.
#pragma once

#include <cube/lang/record/control.hpp>
#include <cube/lang/record/memory.hpp>
#include <cube/lang/structs/layout.hpp>
#include <cube/support/span.hpp>
#include <vector>

namespace cube::detail::record {

/// One scalar of a struct. `value` is set only if the struct has been read.
struct Part {
  Field field;
  LValue lvalue = {};
  Handle value = {};
};

using Parts = std::vector<Part>;

/// New variables, which hold zero unless `initial` has values for them.
inline Parts variables(Span<Field> fields, Span<ir::Value> initial, SourceLocation at) {
  Parts parts(fields.size());
  for (std::size_t k = 0; k < parts.size(); ++k) {
    parts[k] = {fields[k], variable({fields[k].scalar}, initial.empty() ? ir::Value{} : initial[k], at)};
  }
  return parts;
}

inline std::vector<ir::Value> constants(Span<Field> fields, const void* object) {
  std::vector<ir::Value> values;
  for (const Field& field : fields) values.push_back(literal(field.in(object), {field.scalar}).value);
  return values;
}

/// The scalars of the struct whose first chunk is at `start`. Each has its own address, so that other units may write
/// the other members at the same time.
inline Parts parts_at(const LValue& start, Span<Field> fields) {
  Trace& trace = Trace::current();
  const ir::Value first = resolve(start.pointer);
  const u32 chunk_bytes = trace.type(first).bytes();
  Parts parts(fields.size());
  for (std::size_t k = 0; k < parts.size(); ++k) {
    const auto [offset, scalar] = fields[k];
    const u32 bytes = bytes_of(scalar);
    if (offset % bytes != 0) {  // A packed struct gets past StructCheck if it has an alignas too.
      trace.fail({"the ", name_of(scalar), " at byte ", offset, " of a packed struct is not aligned to its ", bytes,
                  " bytes, so a GPU cannot access it. Remove the packing"});
    }
    const ir::Value chunk = trace.value(Op::offset, {first, trace.constant(trace.index_type(), offset / chunk_bytes)});
    const ir::Value lanes = trace.reinterpret(chunk, ir::Type::of(scalar, chunk_bytes / bytes));
    const ir::Value lane = trace.constant(trace.index_type(), offset % chunk_bytes / bytes);
    parts[k] = {fields[k], {.pointer = to_handle(trace.value(Op::lane_pointer, {lanes, lane})), .cache = start.cache}};
  }
  return parts;
}

/// Reads each part.
inline Parts read(Parts parts) {
  for (Part& part : parts) part.value = to_handle(part.lvalue.read());
  return parts;
}

/// Appends the value of each part. A part that has not been read yet is read now.
inline void append_values(std::vector<ir::Value>& values, const Parts& parts) {
  for (const Part& part : parts) values.push_back(part.value.value ? resolve(part.value) : part.lvalue.read());
}

inline std::vector<ir::Value> values_of(const Parts& parts) {
  std::vector<ir::Value> values;
  append_values(values, parts);
  return values;
}

/// Reads all of `from` before it writes any of `to`, and returns `to` with the values that it wrote.
inline Parts copy(const Parts& from, Parts to) {
  const std::vector<ir::Value> values = values_of(from);
  for (std::size_t k = 0; k < to.size(); ++k) {
    to[k].lvalue.write(values[k]);
    to[k].value = to_handle(values[k]);
  }
  return to;
}

/// The parts of the member that occupies these bytes of the struct.
inline Parts member_parts(const Parts& whole, u32 offset, std::size_t bytes) {
  Parts parts;
  for (Part part : whole) {
    if (part.field.offset < offset || part.field.offset >= offset + bytes) continue;
    part.field.offset -= offset;
    parts.push_back(part);
  }
  if (parts.empty()) {
    Trace::current().fail({"the member at byte ", offset, " of this struct was not adapted. List it in the macro"});
  }
  return parts;
}

/// The position of an element in a std::array of `size`.
inline u32 array_position(Number index, std::size_t size) {
  if (index.bits_as(Scalar::u64) >= size) {
    Trace::current().fail(
        {"index ", index.to_text(), " is out of bounds for a std::array of size ", size, ". Indices count from 0"});
  }
  return static_cast<u32>(index.bits_as(Scalar::u64));
}

/// A struct that is built from a list of values would silently get them in the wrong members if the macro listed those
/// in another order than the struct.
inline void expect_declared_order(Span<Field> fields) {
  for (std::size_t k = 1; k < fields.size(); ++k) {
    if (fields[k - 1].offset < fields[k].offset) continue;
    Trace::current().fail({"a struct was adapted with its member at byte ", fields[k - 1].offset,
                           " before that at byte ", fields[k].offset,
                           ". List the members in the order of their declarations"});
  }
}

/// `choose` for arms that return structs.
inline Parts choose_parts(ir::Value condition, Span<Field> fields, Body<Parts> a, Body<Parts> b) {
  Trace& trace = Trace::current();
  std::vector<ir::Type> types;
  for (const Field& field : fields) types.push_back(ir::Type::of(field.scalar));
  ir::Node& node = trace.add(Op::if_, {condition}, ir::BranchAttributes{.kind = ir::Branch::select}, types);
  for (const Body<Parts>& arm : {a, b})
    record_select_arm(node, arm, [&](const Parts& parts) { trace.add(Op::yield, values_of(parts)); });
  std::vector<ir::Value> chosen(fields.size());
  for (u32 k = 0; k < chosen.size(); ++k) chosen[k] = node.results[k];
  return read(variables(fields, chosen, {}));
}

}  // namespace cube::detail::record
