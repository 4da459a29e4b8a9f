// Barriers for a subset of a cube's units: mbarriers and named barriers.
#pragma once

#include <cube/lang/control.hpp>
#include <cube/lang/record/slices.hpp>
#include <cube/lang/tensor_cores/clusters.hpp>
#include <cube/lang/tensor_cores/operands.hpp>

namespace cube {

/// One of a `Barriers`. It goes through phases, numbered from 0. Each ends once it has had all its arrivals, and the
/// tile loads that were begun in it are complete.
class Barrier {
 public:
  /// Counts once for each unit that calls it, and publishes that unit's writes to those that wait.
  void arrive(SourceLocation at = SourceLocation::here()) const {
    detail::Trace& trace = detail::Trace::current(at);
    trace.add(ir::Op::barrier_arrive, {trace.resolve(state_)});
    trace.note_write();
  }

  /// Arrives at this barrier's counterpart in the cube at `position` in the cluster. Publishing writes to another cube
  /// takes a slow fence. With Order::relaxed there is none, and the arrival only tells that cube that its multicasts
  /// may overwrite the tiles that this unit has finished with.
  void arrive_in(proxy::Index position, Order order = Order::release,
                 SourceLocation at = SourceLocation::here()) const {
    detail::Trace& trace = detail::Trace::current(at);
    if (order != Order::release && order != Order::relaxed)
      trace.fail({"an arrival cannot acquire. Give it Order::release or Order::relaxed"});
    const ir::Value cube = detail::record::checked_cube(position.value);
    if (cluster_dim(at) == 1) {
      // The branch always runs. It keeps the check of the position alive.
      if_(detail::record::Word(cube) == 0, [&] { arrive(at); });
      return;
    }
    trace.add(ir::Op::cluster_arrive, {trace.resolve(state_), cube},
              ir::SyncAttributes{.is_relaxed = order == Order::relaxed});
    trace.note_write();
  }

  /// Waits until a phase has ended. It must be the current phase or the previous one, which at the start is -1, because
  /// only its lowest bit is used.
  void wait(proxy::Index phase) const {
    detail::Trace& trace = detail::Trace::current();
    const detail::record::Word number(trace.cast(phase.value, detail::Scalar::u32));
    trace.add(ir::Op::barrier_wait, {trace.resolve(state_), detail::recorded(number & 1)});
    trace.note_write();
  }

 private:
  friend detail::Access;
  explicit Barrier(ir::Value pointer) : state_(detail::to_handle(pointer)) {}

  detail::Handle state_;
  detail::record::DeclaringRegion declared_in_;
};

/// An array of mbarriers: barriers in shared memory, where arriving and waiting are separate steps.
class Barriers {
 public:
  /// It includes a `sync_cube()`, and must be declared outside all branches and loops. In a cluster, it also
  /// waits until the other cubes have set up theirs.
  Barriers(proxy::Count count, proxy::Count arrivals, SourceLocation at = SourceLocation::here()) {
    using namespace detail;
    record::require_async_copy("Barriers", at);
    Trace& trace = Trace::current();
    if (trace.region != ir::Function::body)
      trace.fail({"Barriers are set up once, by the whole cube. Declare them outside all branches and loops"});
    count_ = count.checked("the number of Barriers", 1, 1024);
    const u32 per_phase = arrivals.checked("the arrivals in a phase", 1, (1 << 20) - 1);
    array_ = to_handle(trace.value(ir::Op::shared_array, ir::Type::of(Scalar::u64).pointer_in(ir::Space::shared), {},
                                   ir::ArrayAttributes{.length = count_}));
    if_(unit_pos() == 0, [&] {
      for (u32 k = 0; k < count_; ++k)
        trace.add(ir::Op::barrier_init, {pointer(record::word(k))}, ir::BarrierAttributes{.arrivals = per_phase});
      if (target().has_tensor_copy()) trace.add(ir::Op::proxy_fence, {});
    });
    sync_cube();
    if (cluster_dim(at) > 1) trace.add(ir::Op::sync_cluster, {}, ir::SyncAttributes{.is_relaxed = true});
  }

  Barrier operator[](proxy::Index k) const {
    return detail::Access::make<Barrier>(pointer(detail::record::checked_index(k.value, count_, "barrier")));
  }

 private:
  ir::Value pointer(const detail::record::Word& k) const {
    detail::Trace& trace = detail::Trace::current();
    return trace.value(ir::Op::offset,
                       {trace.resolve(array_), trace.cast(detail::recorded(k), trace.index_type().scalar)});
  }

  detail::Handle array_;
  u32 count_;
  detail::record::DeclaringRegion declared_in_;
};

/// One of the 15 hardware barriers other than that of `sync_cube()`. A plane must arrive at it with all of its units.
class NamedBarrier {
 public:
  /// `name` is from 0 to 14. The waiting units are released each time that `units` units have arrived.
  NamedBarrier(proxy::Index name, proxy::Count units) {
    using namespace detail;
    record::require_tensor_cores("NamedBarrier");
    name_ = to_handle(recorded(record::checked_index(name.value, 15, "NamedBarrier") + 1));
    units_ = units.checked("the units at a NamedBarrier", plane_dim(), cube_dim(), plane_dim());
  }

  /// Arrives and waits.
  void sync(SourceLocation at = SourceLocation::here()) const { record_arrival(false, at); }
  /// Arrives without waiting.
  void arrive(SourceLocation at = SourceLocation::here()) const { record_arrival(true, at); }

 private:
  void record_arrival(bool only_arrives, SourceLocation at) const {
    detail::Trace& trace = detail::Trace::current(at);
    trace.add(ir::Op::named_barrier, {trace.resolve(name_)},
              ir::BarrierAttributes{.arrivals = units_, .only_arrives = only_arrives});
    trace.note_write();
  }

  detail::Handle name_;
  u32 units_;
  detail::record::DeclaringRegion declared_in_;
};

}  // namespace cube
