// Runs one op, other than control flow, for all the units of a plane at once.
#pragma once

#include <bit>
#include <cstdio>
#include <cube/devices/check/accesses.hpp>
#include <cube/runtime/launch/pack_info.hpp>
#include <string>

namespace cube::detail::check {

/// An op's result can only be seen by the units that ran it, so pure ops are computed for the others too, which is
/// quicker than skipping them.
class Executor : public Accessor {
 public:
  using Accessor::Accessor;

 protected:
  void execute(const ir::Node& node) {
    if (info(node.op).is_lane_wise()) return compute(node);
    const ir::Span<ir::Value> x = node.operands;
    const ir::Value out = node.result();
    if (is_launch_info(node.op)) return read_argument(out, node.op, node.attributes);
    switch (node.op) {
      case Op::splat:
      case Op::compose:
      case Op::aggregate:
        for (u32 k = 0; k < row_count(function.type(out)); ++k)
          copy_words(row(out, k), row(x[node.op == Op::splat ? 0 : k]));
        return;
      case Op::field: return copy_words(row(out), row(x[0], node.get<ir::FieldAttributes>().index));
      case Op::extract:
      case Op::insert: return access_lane(node);
      case Op::unit_index:
        return static_cast<void>(
            std::memcpy(row(out), unit_index_[node.get<ir::AxisAttributes>().axis], plane_dim * sizeof(u64)));
      case Op::cube_index: return fill(out, machine.cube[node.get<ir::AxisAttributes>().axis]);
      case Op::cube_count: return fill(out, along(machine.invocation.cubes, node.get<ir::AxisAttributes>().axis));
      case Op::info: {
        const ir::InfoField& field = function.info_layout.fields[node.get<ir::FieldAttributes>().index];
        return read_argument(out, field.source, field.attributes);
      }
      case Op::slot: return fill(out, 0);
      case Op::buffer:
      case Op::constant_array:
      case Op::shared_array:
      case Op::local_array: return declare(node);
      case Op::element:
      case Op::offset:
      case Op::lane_pointer: return advance_pointer(node);
      case Op::reinterpret: return copy_all(out, x[0]);
      case Op::guard: return guard(node);
      case Op::guard_nonzero: return guard_nonzero(node);
      case Op::report: return stop(node, expect_defined(node, x[0]) & where(row(x[0]), 0));
      case Op::print: return print(node);
      case Op::load:
      case Op::store: return access(node);
      case Op::atomic_update:
      case Op::atomic_compare:
      case Op::atomic_load:
      case Op::atomic_store: return atomic(node);
      case Op::fence:
        return for_each_unit(active, [&](u32 u) {
          machine.clocks.fence(first_unit + u, node.get<ir::AtomicAttributes>().order,
                               node.get<ir::AtomicAttributes>().scope);
        });
      case Op::exit_if_failed: return;  // A failure has already ended the launch.
      default: fail<InternalError>({"the check device cannot run ", info(node.op).name});
    }
  }

  void become_plane(u32 plane) {
    const Dim3& units = function.signature.geometry.units;
    first_unit = plane * plane_dim;
    const u64 count = volume(units) - first_unit;
    active = ir::first_units(static_cast<u32>(std::min<u64>(count, plane_dim)));
    const auto along_x = static_cast<u32>(units.x), along_y = static_cast<u32>(units.y);
    for (u32 u = 0; u < plane_dim; ++u) {
      unit_index_[0][u] = (first_unit + u) % along_x;
      unit_index_[1][u] = (first_unit + u) / along_x % along_y;
      unit_index_[2][u] = (first_unit + u) / along_x / along_y;
    }
    define_all();
  }

 private:
  void read_argument(ir::Value out, Op op, const ir::Attributes& attributes) {
    fill(out, read_info(machine.invocation.arguments, op, attributes));
  }

  /// A local array is unwritten each time that its declaration is reached.
  void declare(const ir::Node& node) {
    for (u32 u = 0; u < plane_dim; ++u) row(node.result())[u] = machine.memory.base(node, first_unit + u);
    const Object& object = machine.memory.object_of(node.id);
    const u64 bytes = object.bytes_per_unit;
    for_each_unit(bytes != 0 ? active : 0,
                  [&](u32 u) { object.written->clear(object.start + (first_unit + u) * bytes, bytes); });
  }

  void compute(const ir::Node& node) {
    const ir::Span<ir::Value> x = node.operands;
    const ir::Type type = function.type(x[0]);
    const std::size_t last = x.size() - 1;
    for (u32 k = 0; k < type.width; ++k) {
      const ir::Batch batch{type.scalar,
                            function.type(node.result()).scalar,
                            static_cast<std::size_t>(std::bit_width(active)),
                            row(node.result(), k),
                            row(x[0], k),
                            row(x[last == 0 ? 0 : 1], k),
                            row(x[last], k)};
      evaluate(node.op, batch);
      if (has_undefined() || machine.settings.finds_nan) inspect(node, batch);
    }
  }

  /// Passes undefined operands on to the result, and looks for new NaNs.
  void inspect(const ir::Node& node, const ir::Batch& batch) {
    for_each_unit(active, [&](u32 u) {
      if (has_undefined()) {
        const u64 a = origin(batch.a)[u], b = origin(batch.b)[u], c = origin(batch.c)[u];
        const bool takes_b = node.op == Op::select ? batch.a[u] != 0 : b != 0;
        origin(batch.out)[u] = a != 0 ? a : takes_b ? b : c;
        if (origin(batch.out)[u] != 0) return;
      }
      const u64 operands[] = {batch.a[u], batch.b[u], batch.c[u]};
      if (machine.settings.finds_nan)
        expect_finite(node, batch.operand_type, {operands, node.operands.size()}, batch.out[u], u);
    });
  }

  void access_lane(const ir::Node& node) {
    const ir::Value vector = node.operands[0], out = node.result();
    const u64 width = function.type(vector).width;
    const u64* const lane = row(node.operands[1]);
    expect_defined(node, node.operands[1]);
    node.op == Op::insert ? copy_all(out, vector) : fill(out, 0);
    for_each_unit(active, [&](u32 u) {
      if (lane[u] >= width) return;
      node.op == Op::insert ? copy_word(row(out, lane[u])[u], row(node.operands[2])[u])
                            : copy_word(row(out)[u], row(vector, lane[u])[u]);
    });
  }

  void advance_pointer(const ir::Node& node) {
    const ir::Value from = node.operands[0], out = node.result();
    const u64 bytes = function.type(out).bytes(), wrap = highest(function.index_type());
    const u64 *const base = row(from), *const index = row(node.operands[1]);
    const u64* const offset = node.op == Op::element ? row(from, ir::slice_field::offset) : nullptr;
    u64* const pointer = row(out);
    for (u32 u = 0; u < plane_dim; ++u) {
      const u64 position = (index[u] + (offset != nullptr ? offset[u] : 0)) & wrap;
      pointer[u] = base[u] == Memory::nowhere ? Memory::nowhere : base[u] + position * bytes;
    }
    if (function.type(out).kind == ir::Kind::checked) {
      copy_words(row(out, ir::checked_field::in_bounds), row(from, ir::checked_field::in_bounds));
    }
    if (has_undefined()) mask_undefined(node);
  }

  /// An access by an undefined index is left out, so that it leads to no findings of its own.
  [[gnu::cold]] void mask_undefined(const ir::Node& node) {
    Mask defined = expect_defined(node, node.operands[1]);
    if (node.op == Op::element) defined &= expect_defined(node, row(node.operands[0], ir::slice_field::offset));
    for_each_unit(active & ~defined, [&](u32 u) { row(node.result())[u] = Memory::nowhere; });
  }

  void guard(const ir::Node& node) {
    copy_all(node.result(), node.operands[0]);
    // In canonical form a negative index is above every size.
    const u64 *const index = row(node.operands[1]), *const size = row(node.operands[2]);
    Mask outside = 0;
    for (u32 u = 0; u < plane_dim; ++u) outside |= Mask{index[u] >= size[u]} << u;
    const Mask faulty = outside & expect_defined(node, node.operands[1]) & expect_defined(node, node.operands[2]);
    if ((outside & active) == 0) return;
    const Bounds mode = mode_of(function, node);
    if (mode == Bounds::report) stop(node, faulty);
    if (const u32 u = first_of(faulty); mode == Bounds::unchecked && faulty != 0)
      machine.findings.out_of_bounds(node, index[u], size[u], first_unit + u);
    if (function.type(node.result()).is_address())
      for_each_unit(outside, [&](u32 u) { row(node.result())[u] = Memory::nowhere; });
  }

  void guard_nonzero(const ir::Node& node) {
    copy_all(node.result(), node.operands[0]);
    const Mask defined = expect_defined(node, node.operands[1]);
    for (u32 k = 0; k < function.type(node.result()).width; ++k) {
      const Mask faulty = defined & where(row(node.operands[1], k), 0);
      if (faulty == 0) continue;
      const Bounds mode = mode_of(function, node);
      if (mode == Bounds::report) machine.findings.stop(ir::FaultSite::of(function, node), 0, 0, unit_of(faulty));
      if (mode == Bounds::unchecked)
        machine.findings.plain(node, unit_of(faulty), function.texts[node.get<ir::CheckAttributes>().text].c_str());
      for_each_unit(faulty, [&](u32 u) { row(node.result(), k)[u] = 0; });
    }
  }

  [[gnu::cold]] void stop(const ir::Node& check, Mask units) {
    if (units == 0) return;
    const u32 u = first_of(units);
    machine.findings.stop(ir::FaultSite::of(function, check), row(check.operands[1])[u], row(check.operands[2])[u],
                          first_unit + u);
  }

  [[gnu::cold]] void print(const ir::Node& node) {
    for (const ir::Value operand : node.operands) expect_defined(node, operand);
    const std::string& format = function.texts[node.get<ir::PrintAttributes>().text];
    for_each_unit(active, [&](u32 u) {
      std::string line;
      for (std::size_t i = 0, next = 0; i < format.size(); ++i) {
        if (format[i] != '%' || format[++i] == '%') {
          line += format[i];
          continue;
        }
        const ir::Value operand = node.operands[next++];
        line += Number::from_bits(function.type(operand).scalar, row(operand)[u]).to_text(6);
        i = format.find_first_of("gdu", i);
      }
      std::fputs(line.c_str(), stdout);
    });
  }

  u64 unit_index_[3][max_plane_dim] = {};
};

}  // namespace cube::detail::check
