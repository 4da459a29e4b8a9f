// Runs one op, other than control flow, for all the units of a plane at once.
#pragma once

#include <bit>
#include <cstdio>
#include <cstring>
#include <cube/devices/check/layout.hpp>
#include <cube/devices/check/memory.hpp>
#include <cube/ir/evaluate.hpp>
#include <cube/ir/fault_site.hpp>
#include <cube/runtime/backend.hpp>
#include <cube/runtime/pack_info.hpp>
#include <string>
#include <vector>

namespace cube::detail::check {

/// What all the planes of a launch share.
struct Machine {
  const ir::Function& function;
  const Layout& layout;
  const Invocation& invocation;
  Memory memory;
  u64 cube[3] = {};  ///< the one that is running
};

template <class Visit>
void for_each_unit(Mask mask, const Visit& visit) {
  for (; mask != 0; mask &= mask - 1) visit(static_cast<u32>(std::countr_zero(mask)));
}

/// An op's result can only be seen by the units that ran it, so pure ops are computed for the others too, which is
/// quicker than skipping them. A fault is thrown as a Failure, and ends the launch.
class Executor {
 public:
  explicit Executor(Machine& machine) : machine(machine), function(machine.function), words_(machine.layout.words()) {
    for (const ir::Node& node : function.nodes()) {
      if (node.op == ir::Op::constant) fill(node.result(), node.attributes.number);
    }
  }

 protected:
  using Op = ir::Op;

  u64* row(ir::Value value, u64 k = 0) { return words_.data() + machine.layout.first_word(value) + k * plane_units; }
  std::size_t word_count(ir::Value value) const { return std::size_t{row_count(function.type(value))} * plane_units; }

  [[gnu::noinline]] void fill(ir::Value value, u64 bits) {
    u64* const out = row(value);
    for (std::size_t i = 0, count = word_count(value); i < count; ++i) out[i] = bits;
  }

  void copy_all(ir::Value to, ir::Value from) { std::memcpy(row(to), row(from), word_count(to) * sizeof(u64)); }

  [[gnu::noinline]] void copy_active(ir::Value to, ir::Value from) {
    if (active == ~Mask{0}) return copy_all(to, from);
    for (u32 k = 0; k < row_count(function.type(to)); ++k) {
      u64* const out = row(to, k);
      const u64* const in = row(from, k);
      for_each_unit(active, [&](u32 u) { out[u] = in[u]; });
    }
  }

  /// The active units whose word in `words` is `bits`.
  [[gnu::noinline]] Mask where(const u64* words, u64 bits) const {
    Mask mask = 0;
    for (u32 u = 0; u < plane_units; ++u) mask |= Mask{words[u] == bits} << u;
    return mask & active;
  }

  [[noreturn]] void stop(const std::string& message, Mask units, ir::FaultKind kind) const {
    const u64 serial = machine.invocation.serial;
    throw Failure{serial, serial,
                  text({message, " (in cube ", list_text({machine.cube, 3}), ", unit ",
                        first_unit + std::countr_zero(units), ")"}),
                  kind};
  }
  [[noreturn]] void find(const ir::Node& node, Mask units, const char* what) const {
    stop(message_prefix(function.signature.name, node.location) + what, units, ir::FaultKind::finding);
  }

  void execute(const ir::Node& node) {
    if (info(node.op).is_lane_wise()) return compute(node);
    const ir::Span<ir::Value> x = node.operands;
    const ir::Attributes& attributes = node.attributes;
    const ir::Value out = node.result();
    switch (node.op) {
      case Op::splat:
      case Op::compose:
      case Op::aggregate:
        for (u32 k = 0; k < row_count(function.type(out)); ++k)
          copy_row(row(out, k), row(x[node.op == Op::splat ? 0 : k]));
        return;
      case Op::field: return copy_row(row(out), row(x[0], attributes.index));
      case Op::extract:
      case Op::insert: return access_lane(node);
      case Op::unit_index: return copy_row(row(out), unit_index_[attributes.axis]);
      case Op::cube_index: return fill(out, machine.cube[attributes.axis]);
      case Op::cube_count: return fill(out, along(machine.invocation.cubes, attributes.axis));
      case Op::scalar:
      case Op::length:
      case Op::skew:
      case Op::reciprocal:
      case Op::shape:
      case Op::stride: return read_argument(out, node.op, attributes);
      case Op::info: {
        const ir::InfoField& field = function.info_layout.fields[attributes.index];
        return read_argument(out, field.source, field.attributes);
      }
      case Op::slot: return fill(out, 0);
      case Op::buffer:
      case Op::constant_array:
      case Op::shared_array:
      case Op::local_array:
        for (u32 u = 0; u < plane_units; ++u) row(out)[u] = machine.memory.base(node, first_unit + u);
        return;
      case Op::element:
      case Op::offset:
      case Op::lane_pointer: return advance_pointer(node);
      case Op::reinterpret: return copy_all(out, x[0]);
      case Op::guard: return guard(node);
      case Op::report: return refuse_index(node, where(row(x[0]), 0));
      case Op::print: return for_each_unit(active, [&](u32 u) { print(node, u); });
      case Op::load:
      case Op::store:
      case Op::atomic_load:
      case Op::atomic_store: return access(node);
      case Op::fence:           // Memory is sequentially consistent here,
      case Op::exit_if_failed:  // and a failure has already ended the launch.
        return;
      default: fail<InternalError>({"the check device cannot run ", info(node.op).name});
    }
  }

  /// The active units for which `pointer` is not masked.
  Mask accessing(ir::Value pointer) {
    const Mask units = active & ~where(row(pointer), Memory::nowhere);
    const bool is_checked = function.type(pointer).kind == ir::Kind::checked;
    return is_checked ? units & where(row(pointer, ir::checked_field::in_bounds), 1) : units;
  }

  u8* resolve(const ir::Node& node, u64 address, u32 bytes, u32 unit) const {
    u8* const at = machine.memory.resolve(address, bytes);
    if (at == nullptr) find(node, Mask{1} << unit, "an access is out of the bounds of its memory");
    return at;
  }

  void become_plane(u32 plane) {
    const Dim3& units = function.signature.geometry.units;
    first_unit = plane * plane_units;
    const u64 count = volume(units) - first_unit;
    active = count >= plane_units ? ~Mask{0} : (Mask{1} << count) - 1;
    const auto along_x = static_cast<u32>(units.x), along_y = static_cast<u32>(units.y);
    for (u32 u = 0; u < plane_units; ++u) {
      unit_index_[0][u] = (first_unit + u) % along_x;
      unit_index_[1][u] = (first_unit + u) / along_x % along_y;
      unit_index_[2][u] = (first_unit + u) / along_x / along_y;
    }
  }

  Machine& machine;
  const ir::Function& function;
  Mask active = 0;
  u32 first_unit = 0;

 private:
  static void copy_row(u64* to, const u64* from) { std::memcpy(to, from, plane_units * sizeof(u64)); }

  void read_argument(ir::Value out, Op op, const ir::Attributes& attributes) {
    fill(out, read_info(machine.invocation.arguments, op, attributes));
  }

  void compute(const ir::Node& node) {
    const ir::Span<ir::Value> x = node.operands;
    const ir::Type type = function.type(x[0]);
    const std::size_t last = x.size() - 1;
    for (u32 k = 0; k < type.width; ++k) {
      if (info(node.op).has(ir::trait::partial) && is_integer(type.scalar)) {
        if (const Mask units = where(row(x[1], k), 0)) {
          find(node, units, "an integer division by zero, whose result is unspecified. Test the divisor first");
        }
      }
      evaluate(node.op,
               {type.scalar, function.type(node.result()).scalar, static_cast<std::size_t>(std::bit_width(active)),
                row(node.result(), k), row(x[0], k), row(x[last == 0 ? 0 : 1], k), row(x[last], k)});
    }
  }

  void access_lane(const ir::Node& node) {
    const ir::Value vector = node.operands[0], out = node.result();
    const u64 width = function.type(vector).width;
    const u64* const lane = row(node.operands[1]);
    if (node.op == Op::insert) copy_all(out, vector);
    for_each_unit(active, [&](u32 u) {
      if (node.op == Op::extract) {
        row(out)[u] = lane[u] < width ? row(vector, lane[u])[u] : 0;
      } else if (lane[u] < width) {
        row(out, lane[u])[u] = row(node.operands[2])[u];
      }
    });
  }

  void advance_pointer(const ir::Node& node) {
    const ir::Value from = node.operands[0], out = node.result();
    const u64 bytes = function.type(out).bytes(), wrap = highest(function.index_type());
    const u64 *const base = row(from), *const index = row(node.operands[1]);
    const u64* const offset = node.op == Op::element ? row(from, ir::slice_field::offset) : nullptr;
    u64* const pointer = row(out);
    for (u32 u = 0; u < plane_units; ++u) {
      const u64 position = (index[u] + (offset != nullptr ? offset[u] : 0)) & wrap;
      pointer[u] = base[u] == Memory::nowhere ? Memory::nowhere : base[u] + position * bytes;
    }
    if (function.type(out).kind == ir::Kind::checked) {
      copy_row(row(out, ir::checked_field::in_bounds), row(from, ir::checked_field::in_bounds));
    }
  }

  void guard(const ir::Node& node) {
    copy_all(node.result(), node.operands[0]);
    // In canonical form a negative index is above every size.
    const u64 *const index = row(node.operands[1]), *const size = row(node.operands[2]);
    Mask outside = 0;
    for (u32 u = 0; u < plane_units; ++u) outside |= Mask{index[u] >= size[u]} << u;
    if (mode_of(function, node) != Bounds::mask) return refuse_index(node, outside & active);
    if (function.type(node.result()).is_address())
      for_each_unit(outside, [&](u32 u) { row(node.result())[u] = Memory::nowhere; });
  }

  void refuse_index(const ir::Node& node, Mask units) {
    if (units == 0) return;
    const int u = std::countr_zero(units);
    const ir::FaultSite site = ir::FaultSite::of(function, node);
    stop(site.describe(function.signature.name, row(node.operands[1])[u], row(node.operands[2])[u]), units, site.kind);
  }

  void print(const ir::Node& node, u32 unit) {
    const std::string& format = function.texts[node.attributes.index];
    std::string line;
    for (std::size_t i = 0, next = 0; i < format.size(); ++i) {
      if (format[i] != '%' || format[++i] == '%') {
        line += format[i];
        continue;
      }
      const ir::Value operand = node.operands[next++];
      line += Number::from_bits(function.type(operand).scalar, row(operand)[unit]).to_text(6);
      i = format.find_first_of("gdu", i);
    }
    std::fputs(line.c_str(), stdout);
  }

  void access(const ir::Node& node) {
    const bool is_load = node.results.size() == 1;
    const ir::Value pointer = node.operands[0], value = is_load ? node.result() : node.operands[1];
    const ir::Type type = function.type(pointer);
    if (type.space == ir::Space::slot) return is_load ? copy_all(value, pointer) : copy_active(pointer, value);

    const u64* const addresses = row(pointer);
    const Mask units = accessing(pointer);
    if (is_load && units != active) fill(value, 0);
    u64* const words = row(value);
    const u32 bytes = type.bytes(), lane_bytes = bytes_of(type.scalar);
    for_each_unit(units, [&](u32 u) {
      u8* at = resolve(node, addresses[u], bytes, u);
      for (std::size_t k = 0; k < type.width; ++k, at += lane_bytes) {
        u64& word = words[k * plane_units + u];
        if (is_load) {
          word = Memory::load(at, type.scalar);
        } else {
          Memory::store(at, type.scalar, word);
        }
      }
    });
  }

  std::vector<u64> words_;
  u64 unit_index_[3][plane_units] = {};
};

}  // namespace cube::detail::check
