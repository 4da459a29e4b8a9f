// Inline PTX.
#pragma once

#include <cube/lang/assignment.hpp>
#include <cube/lang/control.hpp>
#include <cube/lang/record/assembly.hpp>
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

  template <detail::Operand X>
  InlineAsm& input(X x) {
    return add({.input = detail::keep(detail::recorded(x))});
  }

  /// A variable, a lane or an element that the assembly writes.
  template <detail::DeviceValue P>
  InlineAsm& output(P&& target) {
    return add({.output = detail::place_to_write<P>(target), .type = detail::record::type_of(detail::form_of<P>())});
  }

  /// A variable, a lane or an element that it reads and writes, in the same registers.
  template <detail::DeviceValue P>
  InlineAsm& inout(P&& target) {
    output(static_cast<P&&>(target));
    detail::record::AsmOperand& operand = assembly_.operands.back();
    operand.input = detail::keep(operand.output.read());
    return *this;
  }

  /// The address of an element in its own state space, for ld.global, ld.shared or ld.local. It is checked like any
  /// access: where it is out of range the assembly does not run, and its outputs are zero.
  template <detail::DeviceValue E>
  InlineAsm& address(const E& element) {
    if constexpr (detail::IsElement<E>) {
      const detail::record::Place& place = detail::Access::place(element);
      if (const detail::Trace& trace = detail::Trace::current();
          trace.type(detail::use(place.pointer)).space == ir::Space::slot) {
        trace.fail(
            {"a variable's ", place.lane.value ? "lane" : "member", " has no address. Keep the data in a LocalArray"});
      }
      return add({.input = place.pointer});
    } else {
      static_assert(detail::never<E>,
                    "cube: only an element of a container has an address. Write .address(a[i]), or .input(x)");
    }
  }

  /// It has no effect but its outputs, so it may be merged with its twin and dropped. Needs `nomem` or `readonly`.
  InlineAsm& pure() {
    assembly_.promises.is_pure = true;
    return *this;
  }
  /// It neither reads nor writes memory.
  InlineAsm& nomem() {
    assembly_.promises.never_reads = true;
    return readonly();
  }
  /// It does not write memory.
  InlineAsm& readonly() {
    assembly_.promises.never_writes = true;
    return *this;
  }

  /// What to do instead on a device without PTX.
  template <detail::Block F>
  InlineAsm& fallback(F body) {
    fallback_ = std::make_shared<F>(std::move(body));
    run_fallback_ = [](void* erased) { detail::body_of (*static_cast<F*>(erased))(); };
    return *this;
  }

  void emit() {
    emission_.fulfil();
    const detail::Trace& trace = detail::Trace::current(emission_.location());
    assembly_.validate();
    if (trace.signature().target.has_ptx()) {
      assembly_.record();
    } else if (fallback_ != nullptr) {
      run_fallback_(fallback_.get());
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

  detail::Obligation emission_;
  detail::record::Assembly assembly_;
  std::shared_ptr<void> fallback_;
  void (*run_fallback_)(void*) = nullptr;
};

}  // namespace cube
