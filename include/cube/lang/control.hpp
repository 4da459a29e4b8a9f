// Branches, loops without a counter, jumps and barriers.
#pragma once

#include <concepts>
#include <cube/lang/logic.hpp>
#include <cube/lang/record/control.hpp>
#include <initializer_list>
#include <type_traits>
#include <vector>

namespace cube {
namespace concepts {
/// The body of a branch or a loop: a lambda, or another function object, that takes no arguments.
template <class F>
concept Block = std::is_class_v<std::remove_reference_t<F>> && std::invocable<F&>;
}  // namespace concepts

namespace detail {

template <class F>
record::Body<void> body_of(F& block) {
  if constexpr (std::is_void_v<std::invoke_result_t<F&>>) {
    return record::Body<void>(block);
  } else {
    static_assert(never<F>,
                  "cube: the value that this lambda returns would be lost. Assign it to a Var, or use select(c, a, b)");
    __builtin_unreachable();
  }
}

}  // namespace detail

namespace proxy {

/// What `if_` returns, to be continued with `else_if` and `else_`.
class IfChain {
 public:
  explicit IfChain(const record::Branches& branches) : branches_(branches) {}

  /// The condition is evaluated only where those before it are false.
  template <Block F>
  IfChain else_if(const Condition& condition, F&& body) && {
    branches_.else_if(condition.value, body_of(body));
    return *this;
  }

  template <Block F>
  void else_(F&& body, SourceLocation at = SourceLocation::here()) && {
    branches_.otherwise(body_of(body), at);
  }

 private:
  record::Branches branches_;
};

/// The value of a case: a host integer of any type.
struct Label {
  template <HostInteger T>
  Label(T value) : number(value) {}

  Number number;
};

/// What `switch_` returns, to be continued with `case_` and `default_`.
class SwitchChain {
 public:
  explicit SwitchChain(ir::Value subject) : switch_(subject) {}

  template <HostInteger T, Block F>
  SwitchChain case_(T label, F&& body, SourceLocation at = SourceLocation::here()) const {
    return case_({Label(label)}, body, at);
  }
  template <Block F>
  SwitchChain case_(std::initializer_list<Label> labels, F&& body, SourceLocation at = SourceLocation::here()) const {
    std::vector<Number> numbers;
    for (const Label& label : labels) numbers.push_back(label.number);
    switch_.add_case(numbers, body_of(body), at);
    return *this;
  }

  template <Block F>
  void default_(F&& body, SourceLocation at = SourceLocation::here()) && {
    switch_.add_default(body_of(body), at);
  }

 private:
  record::Switch switch_;
};

}  // namespace proxy

template <concepts::Block F>
proxy::IfChain if_(const proxy::Condition& condition, F&& body) {
  return proxy::IfChain({condition.value, detail::body_of(body)});
}

/// Cases do not fall through, and `break_` in one leaves the loop around the switch.
inline proxy::SwitchChain switch_(proxy::Index subject) { return proxy::SwitchChain(subject.value); }

inline void break_(SourceLocation at = SourceLocation::here()) { detail::record::jump(ir::Op::break_, {}, at); }
inline void continue_(SourceLocation at = SourceLocation::here()) { detail::record::jump(ir::Op::continue_, {}, at); }
/// Ends the unit.
inline void exit_(SourceLocation at = SourceLocation::here()) { detail::record::jump(ir::Op::exit, {}, at); }

inline void break_if(const proxy::Condition& condition) { detail::record::jump(ir::Op::break_, condition.value); }
inline void continue_if(const proxy::Condition& condition) { detail::record::jump(ir::Op::continue_, condition.value); }
inline void exit_if(const proxy::Condition& condition) { detail::record::jump(ir::Op::exit, condition.value); }

/// Repeats `body` until it breaks or exits.
template <concepts::Block F>
void loop(F&& body, SourceLocation at = SourceLocation::here()) {
  detail::record::loop(detail::body_of(body), at);
}

template <class Test, concepts::Block F>
requires concepts::Block<Test> || concepts::Operand<Test>
void while_(Test&& test, F&& body, SourceLocation at = SourceLocation::here()) {
  if constexpr (concepts::Block<Test>) {
    const auto iteration = [&] {
      const ir::Value continues = proxy::Condition(test(), at).value;
      detail::record::jump(ir::Op::break_, detail::Trace::current().value(ir::Op::bit_not, {continues}));
      detail::body_of(body).run();
    };
    loop(iteration, at);
  } else {
    static_assert(detail::never<Test>,
                  "cube: a bare condition is evaluated once, before the loop. "
                  "Put it in a lambda: while_([&] { return condition; }, [&] { ... })");
  }
}

/// Waits for all units of the cube that have not exited, and makes their writes visible.
inline void sync_cube(SourceLocation at = SourceLocation::here()) { detail::record::barrier(ir::Op::sync_cube, at); }
/// The same for the units of the plane.
inline void sync_plane(SourceLocation at = SourceLocation::here()) { detail::record::barrier(ir::Op::sync_plane, at); }

}  // namespace cube
