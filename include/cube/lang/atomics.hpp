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

/// Records an atomic op. Its operands are the address of `lvalue`, followed by `values`.
inline ir::Value atomic(Op op, const LValue& lvalue, Span<ir::Value> values, Ordering ordering,
                        ir::Update update = {}) {
  Trace& trace = Trace::current();
  std::vector<ir::Value> operands = {resolve(lvalue.pointer)};
  detail::append_range(operands, values);
  const ir::Space space = trace.type(operands[0]).space;
  if (space != ir::Space::global && space != ir::Space::shared && space != ir::Space::cluster) {
    trace.fail(
        {"an atomic needs global or shared memory, and only this unit can reach a LocalArray or a variable. "
         "Use plain assignment"});
  }
  require_atomics(trace.type(operands[0]).scalar);
  const Order invalid_order = op == Op::atomic_load ? Order::release : Order::acquire;
  if (info(op).rule != ir::Rule::exchange && (ordering.order == invalid_order || ordering.order == Order::acq_rel)) {
    trace.fail(
        {"a load cannot release, and a store cannot acquire. Use Order::acquire for the one and Order::release for the "
         "other"});
  }
  const bool is_private_to_cube = space == ir::Space::shared && trace.function().cluster_dim() == 1;
  const Scope scope = is_private_to_cube && ordering.order == Order::relaxed ? Scope::cube : ordering.scope;
  const ir::Node& node =
      trace.add(op, operands, ir::AtomicAttributes{.update = update, .order = ordering.order, .scope = scope});
  trace.note_write();
  return node.results.size() == 1 ? node.result() : ir::Value{};
}

/// No GPU has an instruction for the minimum or maximum of floats, and some have none for a sum of bf16. Those updates
/// are recorded as a compare-and-swap loop.
inline ir::Value atomic_update(ir::Update update, const LValue& lvalue, ir::Value x, Ordering ordering) {
  Trace& trace = Trace::current();
  const ir::Type type = trace.type(x);
  const bool needs_loop = (is_float(type.scalar) && (update == ir::Update::min || update == ir::Update::max)) ||
                          (update == ir::Update::add && !capabilities().native_atomic_add.contains(type.scalar));
  if (!needs_loop) return atomic(Op::atomic_update, lvalue, {x}, ordering, update);
  const LValue seen = variable({type.scalar}, atomic(Op::atomic_load, lvalue, {}, {Order::relaxed, ordering.scope}));
  const auto attempt = [&] {
    // The bits are compared, because a NaN never equals itself and -0.0 equals 0.0.
    const auto bits = [&](ir::Value value) {
      return trace.value(Op::bit_cast, type.with(unsigned_type(type.scalar)), {value});
    };
    const ir::Value expected = seen.read(), desired = trace.value(op_of(update), {expected, x});
    if (ordering.order == Order::relaxed) jump(Op::break_, trace.value(Op::equal, {bits(desired), bits(expected)}));
    seen.write(atomic(Op::atomic_compare, lvalue, {expected, desired}, ordering));
    jump(Op::break_, trace.value(Op::equal, {bits(seen.read()), bits(expected)}));
  };
  loop(Body<void>(attempt), {});
  return seen.read();
}

}  // namespace record

template <class E, bool is_add = false>
constexpr void expect_atomic() {
  constexpr OperandType type = operand_type<E>();
  static_assert(IsElement<E>, "cube: an atomic works on an element of memory. Write it as atomic_add(a[i], x)");
  static_assert(!type.is_vector() && (bytes_of(type.scalar) >= 4 || (is_add && is_float(type.scalar))),
                "cube: an atomic needs a scalar of 32 or 64 bits, or for a sum f16 or bf16. Use such a type; of a "
                "vector, take one lane: a[i][k]");
}

template <class E, bool is_add = false>
record::LValue atomic_lvalue(const std::remove_reference_t<E>& element) {
  expect_atomic<E, is_add>();
  return writable_lvalue<E>(element);
}

template <ir::Update update, class E, class X>
auto apply_atomic(E&& element, const X& x, record::Ordering ordering) {
  using T = value_t<E>;
  if constexpr (update != ir::Update::exchange) expect_domain<op_of(update), operand_type<E>().scalar>();
  const record::LValue lvalue = atomic_lvalue<E, update == ir::Update::add>(element);
  if constexpr (is_bitwise(update) && HostInteger<X>) {
    return proxy::Value<T>(
        record::atomic_update(update, lvalue, record::mask_literal(x, operand_type<E>()).value, ordering));
  } else {
    return proxy::Value<T>(record::atomic_update(update, lvalue, recorded_as<T>(x), ordering));
  }
}

}  // namespace detail

// Each updates the element atomically, and returns its old value.
#define CUBE_ATOMIC(name, update)                                                                  \
  template <concepts::DeviceValue E, concepts::Operand X>                                          \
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

template <concepts::DeviceValue E, concepts::Operand X>
auto atomic_sub(E&& element, X x, Order order = Order::relaxed, Scope scope = Scope::device) {
  const proxy::Value<value_t<E>> amount(detail::recorded_as<value_t<E>>(x));
  return cube::atomic_add(static_cast<E&&>(element), -amount, order, scope);
}

/// Writes `desired` if the element has the same bits as `expected`. It returns the old value either way.
template <concepts::DeviceValue E, concepts::Operand X, concepts::Operand Y>
auto atomic_compare_exchange(E&& element, X expected, Y desired, Order order = Order::relaxed,
                             Scope scope = Scope::device) {
  using namespace detail;
  using T = value_t<E>;
  const record::LValue lvalue = atomic_lvalue<E>(element);
  return proxy::Value<T>(record::atomic(ir::Op::atomic_compare, lvalue,
                                        {recorded_as<T>(expected), recorded_as<T>(desired)}, {order, scope}));
}

/// The load is never merged with another or moved out of a loop, so a unit can spin on it.
template <concepts::DeviceValue E>
auto atomic_load(E&& element, Order order = Order::relaxed, Scope scope = Scope::device) {
  using namespace detail;
  expect_atomic<E>();
  if constexpr (IsElement<E>) {
    return proxy::Value<value_t<E>>(record::atomic(ir::Op::atomic_load, Access::lvalue(element), {}, {order, scope}));
  } else {
    return evaluated(element);
  }
}

template <concepts::DeviceValue E, concepts::Operand X>
void atomic_store(E&& element, X x, Order order = Order::relaxed, Scope scope = Scope::device) {
  using namespace detail;
  const record::LValue lvalue = atomic_lvalue<E>(element);
  record::atomic(ir::Op::atomic_store, lvalue, {recorded_as<value_t<E>>(x)}, {order, scope});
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
