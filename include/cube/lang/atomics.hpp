// Atomic operations on elements of global and shared memory, and fences.
#pragma once

#include <cube/core/options.hpp>
#include <cube/lang/assignment.hpp>
#include <cube/lang/record/control.hpp>
#include <cube/support/span.hpp>
#include <vector>

namespace cube {
namespace detail {
namespace record {

struct Ordering {
  Order order;
  Scope scope;
};

/// Records an atomic op on `place`, which is its first operand.
inline ir::Value atomic(Op op, const Place& place, Span<ir::Value> values, Ordering ordering, ir::Update update = {}) {
  Trace& trace = Trace::current();
  std::vector<ir::Value> operands = {use(place.pointer)};
  detail::append_range(operands, values);
  const ir::Space space = trace.type(operands[0]).space;
  if (space != ir::Space::global && space != ir::Space::shared) {
    trace.fail(
        {"an atomic needs global or shared memory, and only this unit can reach a LocalArray or a variable. "
         "Use plain assignment"});
  }
  require_atomics(trace.type(operands[0]).scalar);
  const Order refused = op == Op::atomic_load ? Order::release : Order::acquire;
  if (info(op).rule != ir::Rule::exchange && (ordering.order == refused || ordering.order == Order::acq_rel)) {
    trace.fail(
        {"a load cannot release, and a store cannot acquire. Use Order::acquire for the one and Order::release for the "
         "other"});
  }
  const Scope scope = space == ir::Space::shared && ordering.order == Order::relaxed ? Scope::cube : ordering.scope;
  const ir::Node& node =
      trace.add(op, operands, ir::AtomicAttributes{.update = update, .order = ordering.order, .scope = scope});
  trace.note_write();
  return node.results.size() == 1 ? node.result() : ir::Value{};
}

/// No GPU has an instruction for the minimum or maximum of floats, and some have none for a sum of bf16. Those updates
/// are recorded as a compare-and-swap loop.
inline ir::Value atomic_update(ir::Update update, const Place& place, ir::Value x, Ordering ordering) {
  Trace& trace = Trace::current();
  const ir::Type type = trace.type(x);
  const bool retries = (is_float(type.scalar) && (update == ir::Update::min || update == ir::Update::max)) ||
                       (update == ir::Update::add && !capabilities().native_atomic_add.contains(type.scalar));
  if (!retries) return atomic(Op::atomic_update, place, {x}, ordering, update);
  const Place seen = variable({type.scalar}, atomic(Op::atomic_load, place, {}, {Order::relaxed, ordering.scope}));
  const auto attempt = [&] {
    // Bits are compared, or a NaN would never be found again and -0.0 would pass for 0.0.
    const auto bits = [&](ir::Value value) {
      return trace.value(Op::bit_cast, type.with(unsigned_type(type.scalar)), {value});
    };
    const ir::Value expected = seen.read(), wanted = trace.value(op_of(update), {expected, x});
    if (ordering.order == Order::relaxed) jump(Op::break_, trace.value(Op::equal, {bits(wanted), bits(expected)}));
    seen.write(atomic(Op::atomic_compare, place, {expected, wanted}, ordering));
    jump(Op::break_, trace.value(Op::equal, {bits(seen.read()), bits(expected)}));
  };
  loop(Body<void>(&attempt), {});
  return seen.read();
}

}  // namespace record

template <class E, bool adds = false>
constexpr void expect_atomic() {
  constexpr Form form = form_of<E>();
  static_assert(IsElement<E>, "cube: an atomic works on an element of memory. Write it as atomic_add(a[i], x)");
  static_assert(!form.is_vector() && (bytes_of(form.scalar) >= 4 || (adds && is_float(form.scalar))),
                "cube: an atomic needs a scalar of 32 or 64 bits, or for a sum f16 or bf16. Use such a type; of a "
                "vector, take one lane: a[i][k]");
}

template <class E, bool adds = false>
record::Place atomic_place(const std::remove_reference_t<E>& element) {
  expect_atomic<E, adds>();
  return place_to_write<E>(element);
}

template <ir::Update update, class E, class X>
auto apply_atomic(E&& element, const X& x, record::Ordering ordering) {
  using T = value_t<E>;
  if constexpr (update != ir::Update::exchange) expect_domain<op_of(update), form_of<E>().scalar>();
  const record::Place place = atomic_place<E, update == ir::Update::add>(element);
  if constexpr (is_bitwise(update) && HostInteger<X>) {
    return proxy::Value<T>(record::atomic_update(update, place, record::mask_literal(x, form_of<E>()).value, ordering));
  } else {
    return proxy::Value<T>(record::atomic_update(update, place, recorded_as<T>(x), ordering));
  }
}

}  // namespace detail

// Each changes the element in one step that no other unit can come between, and gives what it held before.
#define CUBE_ATOMIC(name, update)                                                                  \
  template <detail::DeviceValue E, detail::Operand X>                                              \
  auto name(E&& element, X x, Order order = Order::relaxed, Scope scope = Scope::device) {         \
    return detail::apply_atomic<ir::Update::update>(static_cast<E&&>(element), x, {order, scope}); \
  }
CUBE_ATOMIC(atomic_add, add)
CUBE_ATOMIC(atomic_min, min)
CUBE_ATOMIC(atomic_max, max)
CUBE_ATOMIC(atomic_and, bit_and)
CUBE_ATOMIC(atomic_or, bit_or)
CUBE_ATOMIC(atomic_xor, bit_xor)
CUBE_ATOMIC(atomic_exchange, exchange)
#undef CUBE_ATOMIC

template <detail::DeviceValue E, detail::Operand X>
auto atomic_sub(E&& element, X x, Order order = Order::relaxed, Scope scope = Scope::device) {
  const detail::proxy::Value<value_t<E>> amount(detail::recorded_as<value_t<E>>(x));
  return cube::atomic_add(static_cast<E&&>(element), -amount, order, scope);
}

/// Writes `desired` if the element has the bits of `expected`. It gives what the element held, either way.
template <detail::DeviceValue E, detail::Operand X, detail::Operand Y>
auto atomic_compare_exchange(E&& element, X expected, Y desired, Order order = Order::relaxed,
                             Scope scope = Scope::device) {
  using namespace detail;
  using T = value_t<E>;
  const record::Place place = atomic_place<E>(element);
  return proxy::Value<T>(record::atomic(ir::Op::atomic_compare, place,
                                        {recorded_as<T>(expected), recorded_as<T>(desired)}, {order, scope}));
}

/// Reads the element anew each time that it runs, so a unit can wait on it.
template <detail::DeviceValue E>
auto atomic_load(E&& element, Order order = Order::relaxed, Scope scope = Scope::device) {
  using namespace detail;
  expect_atomic<E>();
  if constexpr (IsElement<E>) {
    return proxy::Value<value_t<E>>(record::atomic(ir::Op::atomic_load, Access::place(element), {}, {order, scope}));
  } else {
    return evaluated(element);
  }
}

template <detail::DeviceValue E, detail::Operand X>
void atomic_store(E&& element, X x, Order order = Order::relaxed, Scope scope = Scope::device) {
  using namespace detail;
  const record::Place place = atomic_place<E>(element);
  record::atomic(ir::Op::atomic_store, place, {recorded_as<value_t<E>>(x)}, {order, scope});
}

/// As std::atomic_thread_fence. A relaxed fence does nothing.
inline void fence(Order order = Order::seq_cst, Scope scope = Scope::device,
                  SourceLocation at = SourceLocation::here()) {
  detail::Trace& trace = detail::Trace::current(at);
  if (order == Order::relaxed) return;
  trace.add(ir::Op::fence, {}, ir::AtomicAttributes{.order = order, .scope = scope});
  trace.note_write();
}

}  // namespace cube
