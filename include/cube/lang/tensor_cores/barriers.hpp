// Barriers at which only some of a cube's units meet.
#pragma once

#include <cube/lang/control.hpp>
#include <cube/lang/record/slices.hpp>
#include <cube/lang/tensor_cores/operands.hpp>

namespace cube {

/// One of a `Barriers`. It goes through phases, numbered from 0. Each ends once it has had all its arrivals, and the
/// tile loads that were begun in it have landed.
class Barrier {
 public:
  /// Counts once for each unit that calls it, and publishes that unit's writes to those that wait.
  void arrive(SourceLocation at = SourceLocation::here()) const {
    detail::Trace& trace = detail::Trace::current(at);
    trace.add(ir::Op::barrier_arrive, {trace.use(window_)});
    trace.note_write();
  }

  /// Waits until a phase has ended. It must be the current one or the one before, which at the start is -1: only its
  /// last bit is looked at.
  void wait(detail::proxy::Index phase) const {
    detail::Trace& trace = detail::Trace::current();
    const detail::record::Word number(trace.cast(phase.value, detail::Scalar::u32));
    trace.add(ir::Op::barrier_wait, {trace.use(window_), detail::recorded(number & 1)});
    trace.note_write();
  }

 private:
  friend detail::Access;
  explicit Barrier(ir::Value pointer) : window_(detail::keep(pointer)) {}

  detail::Handle window_;
  detail::record::Home home_;
};

/// Barriers in shared memory, where arriving and waiting are apart: mbarriers.
class Barriers {
 public:
  /// It holds a `sync_cube()`, and stands outside all branches and loops.
  Barriers(detail::proxy::Count count, detail::proxy::Count arrivals, SourceLocation at = SourceLocation::here()) {
    using namespace detail;
    record::require_async_copy("Barriers", at);
    Trace& trace = Trace::current();
    if (trace.region != ir::Function::body)
      trace.fail({"Barriers are set up once, by the whole cube. Declare them outside all branches and loops"});
    count_ = count.within("the number of Barriers", 1, 1024);
    const u32 each = arrivals.within("the arrivals in a phase", 1, (1 << 20) - 1);
    array_ = keep(trace.value(ir::Op::shared_array, ir::Type::of(Scalar::u64).pointer_in(ir::Space::shared), {},
                              ir::ArrayAttributes{.length = count_}));
    if_(unit_pos() == 0, [&] {
      for (u32 k = 0; k < count_; ++k)
        trace.add(ir::Op::barrier_init, {pointer(record::word(k))}, ir::BarrierAttributes{.arrivals = each});
      if (target().has_tensor_copy()) trace.add(ir::Op::proxy_fence, {});
    });
    sync_cube();
  }

  Barrier operator[](detail::proxy::Index k) const {
    return detail::Access::make<Barrier>(pointer(detail::record::pick(k.value, count_, "barrier")));
  }

 private:
  ir::Value pointer(const detail::record::Word& k) const {
    detail::Trace& trace = detail::Trace::current();
    return trace.value(ir::Op::offset, {trace.use(array_), trace.cast(detail::recorded(k), trace.index_type().scalar)});
  }

  detail::Handle array_;
  u32 count_;
  detail::record::Home home_;
};

/// One of the 15 barriers that the hardware has beside that of `sync_cube()`. Whole planes meet at it.
class NamedBarrier {
 public:
  /// `name` is from 0 to 14. It opens whenever `units` units have come.
  NamedBarrier(detail::proxy::Index name, detail::proxy::Count units)
      : name_(detail::keep(detail::recorded(detail::record::pick(name.value, 15, "NamedBarrier") + 1))),
        units_(units.within("the units at a NamedBarrier", plane_dim(), cube_dim(), plane_dim())) {
    detail::record::require_tensor_cores("NamedBarrier");
  }

  /// Comes and waits.
  void sync(SourceLocation at = SourceLocation::here()) const { come(false, at); }
  /// Comes and goes on.
  void arrive(SourceLocation at = SourceLocation::here()) const { come(true, at); }

 private:
  void come(bool goes_on, SourceLocation at) const {
    detail::Trace& trace = detail::Trace::current(at);
    trace.add(ir::Op::named_barrier, {trace.use(name_)},
              ir::BarrierAttributes{.arrivals = units_, .only_arrives = goes_on});
    trace.note_write();
  }

  detail::Handle name_;
  u32 units_;
  detail::record::Home home_;
};

}  // namespace cube
