// range: a device loop in the shape of a C++ range-based for.
#pragma once

#include <cube/lang/record/control.hpp>
#include <cube/lang/values/expression.hpp>
#include <type_traits>

namespace cube {
namespace proxy {

/// The C++ loop runs once: `begin` opens the device loop, the body is recorded in it, and `++` closes it.
template <class T>
class Range {
 public:
  struct End {};

  class Iterator {
   public:
    Iterator(const record::Sequence& sequence, SourceLocation at)
        : closing_(at,
                   "a C++ `break`, `return` or `goto` left this range loop. That happens while tracing, whatever the "
                   "device conditions around it. Write break_() or exit_() instead"),
          loop_(record::open_range(sequence, at)) {
      if (!Trace::current().begin_body(true)) ++*this;
    }

    Value<T> operator*() const { return Value<T>(loop_.counter); }
    bool operator==(End) const { return closing_.is_complete(); }
    void operator++() {
      if (record::close_range(loop_.body)) closing_.complete();
    }

   private:
    CompletionGuard closing_;
    record::OpenLoop loop_;
  };

  Range(const record::Sequence& sequence, SourceLocation at) : sequence_(sequence), at_(at) {}

  Iterator begin() const { return {sequence_, at_}; }
  End end() const { return {}; }

  /// The same values, backwards.
  [[nodiscard]] Range reverse() const {
    Range other = *this;
    other.sequence_.is_reversed = !sequence_.is_reversed;
    return other;
  }

  /// `#pragma unroll times`.
  template <HostInteger N>
  [[nodiscard]] Range unroll(N times) const {
    const Number number = times;
    if (!number.fits(Scalar::i32) || static_cast<i32>(times) < 1) {
      Trace::current(at_).fail(
          {"a loop cannot be unrolled ", number.to_text(), " times. Give 1 to keep it rolled, or more"});
    }
    Range other = *this;
    other.sequence_.hints.unroll = static_cast<u32>(times);
    return other;
  }

  /// In a loop that loads tiles, the number of iterations whose tiles are in shared memory or on their way there.
  template <HostInteger N>
  [[nodiscard]] Range stages(N count) const {
    constexpr int max_stages = 16;
    const Number number = count;
    if (!number.fits(Scalar::i32) || static_cast<i32>(count) < 1 || static_cast<i32>(count) > max_stages) {
      Trace::current(at_).fail({"a loop cannot have ", number.to_text(), " stages. Give from 1 to ", max_stages});
    }
    Range other = *this;
    other.sequence_.hints.stages = static_cast<u16>(count);
    return other;
  }

 private:
  record::Sequence sequence_;
  SourceLocation at_;
};

}  // namespace proxy

namespace concepts {
/// An integer type, or void to have `range` deduce one.
template <class T>
concept CounterType = std::is_void_v<T> ||(ElementType<T>&& is_integer(detail::declared_type<T>.scalar));
}  // namespace concepts

namespace detail {

template <class T, class Begin, class End, class Step>
constexpr OperandType counter_type() {
  if constexpr (!std::is_void_v<T>) {
    return declared_type<T>;
  } else if constexpr (Operands<Begin, End>) {
    return promoted_type<Begin, End>;
  } else {
    return DeviceValue<Step> ? operand_type<Step>() : OperandType{Scalar::u32};
  }
}

template <class X>
Handle range_bound(const X& x, OperandType counter) {
  if constexpr (DeviceValue<X>) {
    return to_handle(record::clamp_to(recorded(x), record::ir_type(counter).scalar));
  } else {
    const Scalar type = record::ir_type(counter).scalar;
    if (const Number bound = x; !bound.fits(type)) {
      const char* const remedy = bound.fits(Scalar::i32) ? "i32" : bound.fits(Scalar::i64) ? "i64" : "u64";
      Trace::current().fail({"this range counts in ", name_of(type), ", which cannot hold its bound ", bound.to_text(),
                             ". Name a type that can: range<", remedy, ">(...)"});
    }
    return record::literal(x, counter);
  }
}

}  // namespace detail

/// The values from `begin` towards `end`, which is excluded, in steps of `step`. A negative step counts down. The
/// counter has the type `T` if that is given, else that of the device bounds, else that of a device step, else `u32`.
/// The bounds are read once, before the loop.
template <concepts::CounterType T = void, concepts::Operand Begin, concepts::Operand End, concepts::Operand Step>
auto range(Begin begin, End end, Step step, SourceLocation at = SourceLocation::here()) {
  using namespace detail;
  constexpr auto is_count = [](OperandType type) { return is_integer(type.scalar) && !type.is_vector(); };
  static_assert(is_count(operand_type<Begin>()) && is_count(operand_type<End>()) && is_count(operand_type<Step>()),
                "cube: range counts in scalar integers. Count with those, and convert inside: cast<f32>(i)");
  constexpr OperandType counter = counter_type<T, Begin, End, Step>();
  Trace::current(at);
  return proxy::Range<ValueOf<counter>>(
      {range_bound(begin, counter), range_bound(end, counter), to_handle(recorded(step))}, at);
}

template <concepts::CounterType T = void, concepts::Operand Begin, concepts::Operand End>
auto range(Begin begin, End end, SourceLocation at = SourceLocation::here()) {
  return range<T>(begin, end, 1, at);
}

template <concepts::CounterType T = void, concepts::Operand End>
auto range(End end, SourceLocation at = SourceLocation::here()) {
  return range<T>(0, end, 1, at);
}

}  // namespace cube
