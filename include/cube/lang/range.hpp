// range: a device loop in the shape of a C++ range-based for.
#pragma once

#include <cube/lang/record/control.hpp>
#include <cube/lang/values/expression.hpp>
#include <type_traits>

namespace cube {
namespace detail {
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
    bool operator==(End) const { return closing_.is_fulfilled(); }
    void operator++() {
      if (record::close_range(loop_.body)) closing_.fulfil();
    }

   private:
    Obligation closing_;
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
    other.sequence_.unroll = static_cast<u32>(times);
    return other;
  }

 private:
  record::Sequence sequence_;
  SourceLocation at_;
};

}  // namespace proxy

template <class T>
concept CounterType = std::is_void_v<T> ||(ElementType<T>&& is_integer(form_of_value<T>.scalar));

template <class T, class Begin, class End, class Step>
constexpr Form counter_form() {
  if constexpr (!std::is_void_v<T>) {
    return form_of_value<T>;
  } else if constexpr (Operands<Begin, End>) {
    return common_form<Begin, End>;
  } else {
    return DeviceValue<Step> ? form_of<Step>() : Form{Scalar::u32};
  }
}

template <class X>
Handle range_bound(const X& x, Form counter) {
  if constexpr (DeviceValue<X>) {
    return keep(record::clamp_to(recorded(x), record::type_of(counter).scalar));
  } else {
    const Scalar type = record::type_of(counter).scalar;
    if (const Number bound = x; !bound.fits(type)) {
      const char* const remedy = bound.fits(Scalar::i32) ? "i32" : bound.fits(Scalar::i64) ? "i64" : "u64";
      Trace::current().fail({"this range counts in ", name_of(type), ", which cannot hold its bound ", bound.to_text(),
                             ". Name a type that can: range<", remedy, ">(...)"});
    }
    return record::literal(x, counter);
  }
}

}  // namespace detail

/// The values from `begin` towards `end`, which is left out, by `step`; a negative step counts down. It counts in `T`,
/// else in the type of its device bounds, else of its device step, else in `u32`. The bounds are read once, here.
template <detail::CounterType T = void, detail::Operand Begin, detail::Operand End, detail::Operand Step>
auto range(Begin begin, End end, Step step, SourceLocation at = SourceLocation::here()) {
  using namespace detail;
  constexpr auto is_count = [](Form form) { return is_integer(form.scalar) && !form.is_vector(); };
  static_assert(is_count(form_of<Begin>()) && is_count(form_of<End>()) && is_count(form_of<Step>()),
                "cube: range counts in scalar integers. Count with those, and convert inside: cast<f32>(i)");
  constexpr Form counter = counter_form<T, Begin, End, Step>();
  Trace::current(at);
  return proxy::Range<ValueOf<counter>>({range_bound(begin, counter), range_bound(end, counter), keep(recorded(step))},
                                        at);
}

template <detail::CounterType T = void, detail::Operand Begin, detail::Operand End>
auto range(Begin begin, End end, SourceLocation at = SourceLocation::here()) {
  return range<T>(begin, end, 1, at);
}

template <detail::CounterType T = void, detail::Operand End>
auto range(End end, SourceLocation at = SourceLocation::here()) {
  return range<T>(0, end, 1, at);
}

}  // namespace cube
