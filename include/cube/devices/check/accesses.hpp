// Runs loads, stores and atomics for all the units of a plane, under the checks of memory.
#pragma once

#include <cube/devices/check/registers.hpp>
#include <cube/ir/evaluate.hpp>
#include <cube/support/span.hpp>
#include <vector>

namespace cube::detail::check {

inline u64 combine(ir::Update update, Scalar type, u64 a, u64 b) {
  u64 out = b;
  if (update != ir::Update::exchange) evaluate(op_of(update), {type, type, 1, &out, &a, &b, &b});
  return out;
}

class Accessor : public Registers {
 public:
  using Registers::Registers;

  /// The last access to memory since the last barrier, or null; and a unit that made it.
  const ir::Node* last_access = nullptr;
  u32 last_unit = 0;

 protected:
  /// A load or a store.
  void access(const ir::Node& node) {
    const bool is_load = node.op == Op::load;
    const ir::Value pointer = node.operands[0], value = is_load ? node.result() : node.operands[1];
    const ir::Type type = function.type(pointer);
    if (type.space == ir::Space::slot) return is_load ? copy_all(value, pointer) : copy_active(pointer, value);

    const Object& object = object_of(node);
    const Mask units = locate(node, object);
    if (is_load && (units != active || has_undefined())) fill(value, 0);
    if (!is_load) expect_defined(node, value);
    u64* const words = row(value);
    const u32 lane_bytes = bytes_of(type.scalar);
    for_each_unit(units, [&](u32 u) {
      if (object.cells != nullptr) visit(node, object, u, is_load ? Touch::read : Touch::write);
      if (object.flights != nullptr) mind_flights(node, object, offsets_[u], type.bytes(), first_unit + u, !is_load);
      if (!is_load) machine.clocks.overwrite(object.data + offsets_[u], type.bytes());
      for (u32 k = 0; k < type.width; ++k) {
        u64& word = words[k * plane_dim + u];
        const u64 offset = offsets_[u] + u64{k} * lane_bytes;
        is_load ? load(word, node, object, offset, type.scalar) : store(word, object, offset, type.scalar);
      }
    });
  }

  /// Memory is sequentially consistent here. Orders and scopes only decide what counts as a race.
  void atomic(const ir::Node& node) {
    const Object& object = object_of(node);
    const Mask units = locate(node, object);
    for (std::size_t i = 1; i < node.operands.size(); ++i) expect_defined(node, node.operands[i]);
    if (node.op != Op::atomic_store) fill(node.result(), 0);
    for_each_unit(units, [&](u32 u) { atomic(node, object, u); });
    // An exchange overwrites what it finds, so only its result depends on that.
    const bool computes =
        node.op == Op::atomic_compare || (node.op == Op::atomic_update && update_of(node) != ir::Update::exchange);
    if (computes) expect_defined(node, node.result());
  }

  /// Finds the first NaN or infinity that an op makes of finite `operands`.
  [[gnu::cold]] void expect_finite(const ir::Node& node, Scalar from, Span<u64> operands, u64 result, u32 u) {
    const Scalar to = function.type(node.result()).scalar;
    if (!is_float(to) || ir::evaluation::is_finite(to, result) || node.op == Op::bit_cast || node.op == Op::select)
      return;
    std::vector<Number> numbers;
    for (const u64 bits : operands) {
      const Scalar type = node.op == Op::ldexp && !numbers.empty() ? Scalar::i32 : from;
      if (is_float(type) && !ir::evaluation::is_finite(type, bits)) return;
      numbers.push_back(Number::from_bits(type, bits));
    }
    machine.findings.not_finite(node, numbers, Number::from_bits(to, result), first_unit + u);
  }

  [[gnu::cold]] void mind_flights(const ir::Node& node, const Object& object, u64 offset, u32 bytes, u32 unit,
                                  bool writes) {
    for (Flight& flight : flights_of(object, offset, bytes)) {
      if (flight.writes != 0 || (writes && flight.reads != 0))
        machine.findings.unawaited(node, writes, function.node(flight.node), object, offset, unit);
      if (info(node.op).has(ir::trait::async) || (!writes && object.node->op != Op::shared_array)) continue;
      Flight::Access& last = writes ? flight.last_write : flight.last_read;
      last = {++machine.access_count, unit};
    }
  }

  void visit(const ir::Node& node, const Object& object, u32 site, u32 unit, u64 offset, u32 bytes, Touch touch) {
    const Clocks& clocks = machine.clocks;
    const u32 shift = object.cell_shift;
    const Visit now{clocks.now(), unit, static_cast<u64>(touch), site < Visit::max_sites ? site : 0};
    const u64 horizon = object.node->op == Op::shared_array ? clocks.barrier_opened() : 1;
    const u64 skew = reinterpret_cast<u64>(object.data) % (u64{1} << shift);
    std::vector<Visit>& rivals = machine.races.rivals;
    for (u64 at = offset; at < offset + bytes; at += u64{1} << shift) {
      machine.races.visit(object.cells[(skew + at) >> shift], now, horizon);
      for (; !rivals.empty(); rivals.pop_back())
        machine.findings.race(object.data + at, rivals.back(), node, object, now);
    }
  }

 private:
  static ir::Update update_of(const ir::Node& node) { return node.get<ir::AtomicAttributes>().update; }
  const Object& object_of(const ir::Node& access) const {
    return machine.memory.object_of(machine.layout.of(access).root);
  }

  /// Sets the offsets of the units whose pointers are not masked, and gives those units.
  Mask locate(const ir::Node& node, const Object& object) {
    const ir::Value pointer = node.operands[0];
    const ir::Type type = function.type(pointer);
    const u64* const addresses = row(pointer);
    const u64 base = machine.memory.offset_of(0, object.node->id);
    Mask units = active & ~where(addresses, Memory::nowhere);
    if (type.kind == ir::Kind::checked) units &= where(row(pointer, ir::checked_field::in_bounds), 1);
    for_each_unit(units, [&](u32 u) {
      offsets_[u] = addresses[u] + base;
      if (offsets_[u] < object.bytes && type.bytes() <= object.bytes - offsets_[u]) return;
      machine.findings.plain(node, first_unit + u, "an access is out of the bounds of its memory");
      units &= ~(Mask{1} << u);
    });
    if (type.space != ir::Space::local) last_access = &node, last_unit = unit_of(active);
    if (machine.settings.profiler != nullptr) profile(node, object, units);
    return units;
  }

  [[gnu::cold]] void profile(const ir::Node& node, const Object& object, Mask units) const {
    u64 positions[max_plane_dim];
    for_each_unit(units, [&](u32 u) { positions[u] = object.start + offsets_[u]; });
    machine.settings.profiler->access(node, function.type(node.operands[0]), units, positions, node.op == Op::load);
  }

  void load(u64& word, const ir::Node& node, const Object& object, u64 offset, Scalar type) {
    word = Memory::load(object.data + offset, type);
    if (object.written == nullptr || object.written->has(object.start + offset, bytes_of(type))) return;
    word = 0;
    undefine(word, node, offset);
  }

  static void store(u64 word, const Object& object, u64 offset, Scalar type) {
    Memory::store(object.data + offset, type, word);
    if (object.written != nullptr) object.written->add(object.start + offset, bytes_of(type));
  }

  void visit(const ir::Node& node, const Object& object, u32 u, Touch touch) {
    visit(node, object, machine.layout.of(node).site, first_unit + u, offsets_[u],
          function.type(node.operands[0]).bytes(), touch);
  }

  void atomic(const ir::Node& node, const Object& object, u32 u) {
    const ir::Span<ir::Value> x = node.operands;
    const ir::Type type = function.type(x[0]);
    const auto order = node.get<ir::AtomicAttributes>().order;
    const auto scope = node.get<ir::AtomicAttributes>().scope;
    const u8* const place = object.data + offsets_[u];
    u64 old = 0;
    if (object.flights != nullptr)
      mind_flights(node, object, offsets_[u], type.bytes(), first_unit + u, node.op != Op::atomic_load);
    if (node.op == Op::atomic_store) {
      machine.clocks.overwrite(place, type.bytes());
    } else {
      load(row(node.result())[u], node, object, offsets_[u], type.scalar);
      old = row(node.result())[u];
      machine.clocks.read(place, first_unit + u, order, scope);
    }
    const bool writes = node.op != Op::atomic_load && (node.op != Op::atomic_compare || old == row(x[1])[u]);
    const bool is_near = scope == Scope::cube && type.space == ir::Space::global;
    if (object.cells != nullptr) {
      visit(node, object, u,
            is_near  ? (writes ? Touch::near_write : Touch::near_read)
            : writes ? Touch::atomic_write
                     : Touch::atomic_read);
    }
    if (!writes) return;
    const u64 given = row(x.back())[u];
    store(node.op == Op::atomic_update ? updated(node, type, old, given, u) : given, object, offsets_[u], type.scalar);
    machine.clocks.write(place, first_unit + u, order, scope);
  }

  u64 updated(const ir::Node& node, ir::Type type, u64 old, u64 given, u32 u) {
    // A GPU's f32 addition in global memory takes and gives subnormal numbers as zeros.
    const bool flushes =
        update_of(node) == ir::Update::add && type.scalar == Scalar::f32 && type.space == ir::Space::global;
    const auto flushed = [=](u64 bits) { return flushes && (bits & 0x7f800000) == 0 ? bits & 0x80000000 : bits; };
    const u64 result = flushed(combine(update_of(node), type.scalar, flushed(old), flushed(given)));
    if (machine.settings.finds_nan) expect_finite(node, type.scalar, {old, given}, result, u);
    return result;
  }

  u64 offsets_[max_plane_dim] = {};
};

}  // namespace cube::detail::check
