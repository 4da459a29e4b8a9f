// The mbarrier instructions.
#include "../memory/mbarrier.hpp"

namespace simgpu::ptx {
namespace {

// On an mbarrier of another block, a thread can only arrive without taking the state, and change the transaction count.
template <class F>
Op on_mbarrier(Address address, bool may_be_remote, F f) {
  return [=](Warp& w, Mask lanes) {
    for_lanes(lanes, [&](int lane) {
      const Mbarrier barrier(w, lane, address);
      if (barrier.is_remote() && !may_be_remote)
        w.fault(Fault::Kind::illegal_address, lane, "this operation needs an mbarrier of the executing block");
      f(barrier, w, lane);
    });
  };
}

Op arrive(Decoder& d, Space space, bool drop) {
  const bool expects = d.take("expect_tx"), must_not_complete = d.take("noComplete");
  const bool may_be_remote = d.peek().name == "_" && !must_not_complete;
  const Row state = d.dest();
  const Address address = d.address(space);
  const Row operand = d.remaining() ? d.source(u32_type) : d.builder.constant(1);
  return on_mbarrier(address, may_be_remote, [=](const Mbarrier& barrier, Warp& w, int lane) {
    const u32 value = u32(w[operand][lane]);
    if (expects) barrier.add_bytes(value);
    w[state][lane] = barrier.arrive(expects ? 1 : value, drop);
    if (must_not_complete && Mbarrier::pending_of(w[state][lane]) == value)
      w.fault(Fault::Kind::trap, lane, "mbarrier.arrive.noComplete completed its phase");
  });
}

Op wait(Decoder& d, Space space) {
  const bool by_parity = d.take("parity");
  const Row done = d.dest();
  const Address address = d.address(space);
  const Row phase = d.source(by_parity ? u32_type : u64_type);
  if (d.remaining()) d.source(u32_type);  // a time limit
  return on_mbarrier(address, false, [=](const Mbarrier& barrier, Warp& w, int lane) {
    const bool complete =
        barrier.phase_is_complete(by_parity ? w[phase][lane] & 1 : Mbarrier::parity_of(w[phase][lane]));
    w[done][lane] = complete;
    w.polled |= !complete;
  });
}

Op mbarrier(Decoder& d) {
  d.ordering();
  d.require(d.take("b64"));
  const Space space = d.space();
  if (const int drop = d.choose({"arrive", "arrive_drop"}); drop >= 0) return arrive(d, space, drop);
  if (d.choose({"test_wait", "try_wait"}) >= 0) return wait(d, space);
  if (d.take("pending_count"))
    return lanewise(
        d, [](u64 state) -> u64 { return Mbarrier::pending_of(state); }, u64_type);
  const Address address = d.address(space);
  if (d.take("inval"))
    return on_mbarrier(address, false, [](const Mbarrier& barrier, Warp&, int) { barrier.invalidate(); });
  const int action = d.must_choose({"init", "expect_tx", "complete_tx"});
  return on_mbarrier(address, action != 0,
                     [action, operand = d.source(u32_type)](const Mbarrier& barrier, Warp& w, int lane) {
                       const u32 value = u32(w[operand][lane]);
                       if (action == 0)
                         barrier.init(value);
                       else
                         barrier.add_bytes(action == 1 ? s64{value} : -s64{value});
                     });
}

}  // namespace

Opcodes mbarrier_opcodes() { return {{"mbarrier", mbarrier}}; }

}  // namespace simgpu::ptx
