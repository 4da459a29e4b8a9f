// Runs declarations of memory, loads, stores and atomics, and passes each access to the checks.
#pragma once

#include <cube/devices/check/execution/value_ops.hpp>

namespace cube::detail::check {

/// Gives each unit its pointer to a buffer or an array. A local array becomes unwritten each time that this runs.
inline void run_declaration(PlaneState& plane, const ir::Node& node) {
  const MemoryObject& object = plane.launch.memory.object_of(node.id);
  u64* const pointers = plane.row(node.result());
  for (u32 u = 0; u < plane.plane_dim; ++u)
    pointers[u] = object.pointer_for(plane.first_unit + u, plane.launch.clocks.rank());
  if (object.bytes_per_unit == 0) return;
  for (const u32 u : EachUnit{plane.active})
    object.written->clear(object.start + object.offset_of(pointers[u]), object.bytes_per_unit);
}

inline void run_in_cube(PlaneState& plane, const ir::Node& node) {
  const MemoryObject& object = plane.launch.memory.object_of(plane.launch.facts.root_of(node.operands[0]));
  const u64 *const own = plane.row(node.operands[0]), *const rank = plane.row(node.operands[1]);
  plane.registers.fill(node.result(), null_pointer);
  for (const u32 u : EachUnit{plane.expect_defined(node, node.operands[1])})
    plane.row(node.result())[u] = object.pointer_for(0) + object.in_cube(object.offset_of(own[u]), rank[u]);
}

/// One load, store or atomic of a plane, on a buffer or an array. It leaves out the units whose pointers are masked.
class MemoryOp {
 public:
  MemoryOp(PlaneState& plane, const ir::Node& node)
      : plane_(plane),
        launch_(plane.launch),
        node_(node),
        type_(plane.type(node.operands[0])),
        pointers_(plane.row(node.operands[0])),
        access_(plane.access(node, 0, 0, AccessKind::read)),
        object_(*access_.object),
        units_(plane.unmasked(node.operands[0])) {
    for (const u32 u : EachUnit{units_}) {
      if (object_.contains(offset(u), access_.bytes)) continue;
      launch_.findings.outside_memory(node, plane.first_unit + u);
      units_ &= ~only_unit(u);
    }
    if (type_.space == ir::Space::cluster) {
      for (const u32 u : EachUnit{units_})
        launch_.lifetimes.access(node, plane.first_unit + u, object_.rank_at(offset(u)));
    }
    if (type_.space != ir::Space::local) plane.set_last_access(node, plane.unit_of(plane.active));
    if (launch_.settings.profiler != nullptr) profile();
  }

  void load() {
    if (units_ != plane_.active || plane_.registers.has_undefined()) plane_.registers.fill(node_.result(), 0);
    check_units(AccessKind::read);
    for (u32 k = 0; k < type_.width; ++k) {
      u64* const row = plane_.row(node_.result(), k);
      for (const u32 u : EachUnit{units_}) read(row[u], offset(u) + k * scalar_bytes_);
    }
  }

  void store() {
    plane_.expect_defined(node_, node_.operands[1]);
    check_units(AccessKind::write);
    for (const u32 u : EachUnit{units_}) launch_.clocks.overwrite(object_.data + offset(u), access_.bytes);
    for (u32 k = 0; k < type_.width; ++k) {
      const u64* const row = plane_.row(node_.operands[1], k);
      for (const u32 u : EachUnit{units_}) write(row[u], offset(u) + k * scalar_bytes_);
    }
  }

  /// The interpreter's memory is sequentially consistent. Orders and scopes only decide what counts as a race.
  void atomic() {
    for (std::size_t k = 1; k < node_.operands.size(); ++k) plane_.expect_defined(node_, node_.operands[k]);
    if (node_.op != Op::atomic_store) plane_.registers.fill(node_.result(), 0);
    const auto attributes = node_.get<ir::AtomicAttributes>();
    for (const u32 u : EachUnit{units_}) atomic_for_unit(attributes, u);
    // An exchange overwrites the old value, which may therefore be undefined as long as the result is not used.
    const bool uses_old =
        node_.op == Op::atomic_compare || (node_.op == Op::atomic_update && attributes.update != ir::Update::exchange);
    if (uses_old) plane_.expect_defined(node_, node_.result());
  }

 private:
  u64 offset(u32 u) const { return pointers_[u] - base_; }

  const Access& access_of(u32 u, AccessKind kind) {
    access_.offset = offset(u);
    access_.unit = plane_.first_unit + u;
    access_.kind = kind;
    return access_;
  }

  void check_units(AccessKind kind) {
    if (launch_.races.tracks(object_)) {
      for (const u32 u : EachUnit{units_}) launch_.races.check(access_of(u, kind));
    }
    if (launch_.pending_async.tracks(object_)) {
      for (const u32 u : EachUnit{units_}) launch_.pending_async.check(access_of(u, kind));
    }
  }

  void profile() const {
    u64 offsets[max_plane_dim] = {};
    for (const u32 u : EachUnit{units_}) offsets[u] = object_.start + offset(u);
    launch_.settings.profiler->count_access(node_, type_, units_, offsets, node_.op == Op::load);
  }

  void read(u64& word, u64 at) {
    word = load_scalar(object_.data + at, type_.scalar);
    if (object_.written == nullptr || object_.written->has(object_.start + at, scalar_bytes_)) return;
    word = 0;
    plane_.registers.undefine(word, node_, at);
  }

  void write(u64 word, u64 at) const {
    store_scalar(object_.data + at, type_.scalar, word);
    if (object_.written != nullptr) object_.written->add(object_.start + at, scalar_bytes_);
  }

  void atomic_for_unit(const ir::AtomicAttributes& attributes, u32 u) {
    const Access& access = access_of(u, node_.op == Op::atomic_load ? AccessKind::read : AccessKind::write);
    launch_.pending_async.check(access);
    u64 old = 0;
    if (node_.op == Op::atomic_store) {
      launch_.clocks.overwrite(access.data(), access.bytes);
    } else {
      read(plane_.row(node_.result())[u], access.offset);
      old = plane_.row(node_.result())[u];
      launch_.clocks.atomic_read(access.data(), access.unit, attributes.order, attributes.scope);
    }
    // A compare-and-swap that fails only reads.
    const bool writes = access.writes() && (node_.op != Op::atomic_compare || old == plane_.row(node_.operands[1])[u]);
    launch_.races.check(access_of(u, atomic_kind(attributes.scope, writes)));
    if (!writes) return;
    const u64 operand = plane_.row(node_.operands.back())[u];
    write(node_.op == Op::atomic_update ? updated(attributes.update, old, operand, u) : operand, access.offset);
    launch_.clocks.atomic_write(access.data(), access.unit, attributes.order, attributes.scope);
  }

  AccessKind atomic_kind(Scope scope, bool writes) const {
    if (scope == Scope::cube &&
        (type_.space == ir::Space::global || launch_.facts.of(*object_.root).has_remote_pointer))
      return writes ? AccessKind::cube_atomic_write : AccessKind::cube_atomic_read;
    return writes ? AccessKind::atomic_write : AccessKind::atomic_read;
  }

  u64 updated(ir::Update update, u64 old, u64 operand, u32 u) {
    // A GPU's atomic f32 addition in global memory flushes subnormal operands and results to zero.
    const Scalar type = type_.scalar;
    const bool flushes = update == ir::Update::add && type == Scalar::f32 && type_.space == ir::Space::global;
    const auto flushed = [=](u64 bits) { return flushes && (bits & 0x7f800000) == 0 ? bits & 0x80000000 : bits; };
    const u64 result = flushed(combine(update, type, flushed(old), flushed(operand)));
    if (launch_.settings.finds_nan && is_float(type) && !ir::evaluation::is_finite(type, result))
      report_not_finite(plane_, node_, {old, operand}, result, u);
    return result;
  }

  PlaneState& plane_;
  LaunchState& launch_;
  const ir::Node& node_;
  const ir::Type type_;  // of the pointer
  const u32 scalar_bytes_ = bytes_of(type_.scalar);
  const u64* const pointers_;
  Access access_;  // of the unit whose turn it is
  const MemoryObject& object_;
  const u64 base_ = object_.pointer_for(0);
  Mask units_;
};

}  // namespace cube::detail::check
