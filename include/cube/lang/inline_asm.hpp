// InlineAsm: a statement of inline PTX, with a fallback for the devices that cannot run it.
#pragma once

#include <cube/lang/assignment.hpp>
#include <cube/lang/control.hpp>
#include <cube/lang/record/assembly.hpp>
#include <functional>
#include <memory>
#include <string>
#include <utility>

namespace cube {

/// One statement of PTX. Operands are numbered from %0 in the order in which they are added, and take their
/// registers from their types: a vector is a list in braces, a bool a predicate, an 8-bit integer a 16-bit register.
class InlineAsm {
 public:
  explicit InlineAsm(std::string ptx, SourceLocation at = SourceLocation::here())
      : emission_(at, "this InlineAsm was never emitted. End it with .emit()"), assembly_{std::move(ptx)} {}

  template <concepts::Operand X>
  InlineAsm& input(X x) {
    return add({.input = detail::to_handle(detail::recorded(x))});
  }

  /// A variable, a lane or an element that the assembly writes.
  template <concepts::DeviceValue P>
  InlineAsm& output(P&& target) {
    return add(
        {.output = detail::writable_lvalue<P>(target), .type = detail::record::ir_type(detail::operand_type<P>())});
  }

  /// A variable, a lane or an element that it reads and writes, in the same registers.
  template <concepts::DeviceValue P>
  InlineAsm& inout(P&& target) {
    output(static_cast<P&&>(target));
    detail::record::AsmOperand& operand = assembly_.operands.back();
    operand.input = detail::to_handle(operand.output.read());
    return *this;
  }

  /// The address of an element in its own state space, for ld.global, ld.shared or ld.local. It is checked like any
  /// access: where it is out of range the assembly does not run, and its outputs are zero.
  template <concepts::DeviceValue E>
  InlineAsm& address(const E& element) {
    if constexpr (detail::IsElement<E>) {
      const detail::record::LValue& lvalue = detail::Access::lvalue(element);
      if (const detail::Trace& trace = detail::Trace::current();
          trace.type(detail::resolve(lvalue.pointer)).space == ir::Space::slot) {
        trace.fail(
            {"a variable's ", lvalue.lane.value ? "lane" : "member", " has no address. Keep the data in a LocalArray"});
      }
      return add({.input = lvalue.pointer});
    } else {
      static_assert(detail::never<E>,
                    "cube: only an element of a container has an address. Write .address(a[i]), or .input(x)");
    }
  }

  /// Promises that it has no effect but its outputs, so it may be merged with an identical statement, or removed if
  /// unused. It needs `nomem` or `readonly` too.
  InlineAsm& pure() {
    assembly_.promises.is_pure = true;
    return *this;
  }
  /// Promises that it neither reads nor writes memory.
  InlineAsm& nomem() {
    assembly_.promises.never_reads = true;
    return readonly();
  }
  /// Promises that it does not write memory.
  InlineAsm& readonly() {
    assembly_.promises.never_writes = true;
    return *this;
  }

  /// What to do instead on a device without PTX.
  template <concepts::Block F>
  InlineAsm& fallback(F body) {
    // The shared_ptr lets a std::function hold a lambda that cannot be copied.
    fallback_ = [shared = std::make_shared<F>(std::move(body))] { detail::body_of(*shared).run(); };
    return *this;
  }

  void emit() {
    emission_.complete();
    const detail::Trace& trace = detail::Trace::current(emission_.location());
    assembly_.validate();
    if (trace.signature().target.has_ptx()) {
      assembly_.record();
    } else if (fallback_ != nullptr) {
      fallback_();
    } else {
      trace.fail<Unsupported>({"this device cannot run the PTX ", detail::quote(assembly_.source),
                               ". Give the InlineAsm a .fallback([&] { ... }), or run it on the cuda device"});
    }
  }

 private:
  InlineAsm& add(const detail::record::AsmOperand& operand) {
    assembly_.operands.push_back(operand);
    return *this;
  }

  detail::CompletionGuard emission_;
  detail::record::Assembly assembly_;
  std::function<void()> fallback_;
};

}  // namespace cube
