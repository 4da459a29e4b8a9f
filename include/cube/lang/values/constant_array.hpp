// Tables of host data that become part of a kernel's code.
#pragma once

#include <cube/lang/values/containers.hpp>
#include <initializer_list>
#include <iterator>
#include <string>

namespace cube {
namespace concepts {
template <class R, class T>
concept RangeOf = requires(const R& values) {
  std::ranges::end(values);
  requires std::same_as<std::iter_value_t<decltype(std::ranges::begin(values))>, T>;
};
}  // namespace concepts

namespace detail {

/// A table passes through the compiler as source text, so a larger one is better uploaded.
inline constexpr u64 max_table_bytes = u64{1} << 20;

namespace record {

inline SliceState constant_array(OperandType element, const std::string& bytes, SourceLocation at) {
  Trace& trace = Trace::current(at);
  if (bytes.size() > max_table_bytes) {
    trace.fail({"a ConstantArray of ", bytes.size(), " bytes is over the limit of ", max_table_bytes,
                ". Upload it, and pass the Buffer"});
  }
  const ir::Type type = ir_type(element);
  const u64 length = bytes.size() / type.bytes();
  const ir::Value base = trace.value(Op::constant_array, type.pointer_in(ir::Space::global), {},
                                     ir::ConstantArrayAttributes{.length = length, .text = trace.intern(bytes)});
  return SliceState::over(base, trace.constant(trace.index_type(), length), "a ConstantArray");
}

}  // namespace record

template <class T, class R>
std::string bytes_in(const R& values) {
  std::string bytes;
  for (const T value : values) bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  return bytes;
}

}  // namespace detail

/// A read-only table. The values are copied while tracing, so a specialization keeps the values that it was traced
/// with.
template <concepts::Storable T>
class ConstantArray : public Slice<const T> {
 public:
  template <concepts::RangeOf<T> R>
  explicit ConstantArray(const R& values, SourceLocation at = SourceLocation::here())
      : Slice<const T>(detail::record::constant_array(detail::declared_type<T>, detail::bytes_in<T>(values), at)) {}
  ConstantArray(std::initializer_list<T> values, SourceLocation at = SourceLocation::here())
      : Slice<const T>(detail::record::constant_array(detail::declared_type<T>, detail::bytes_in<T>(values), at)) {}
};

template <class R>
ConstantArray(const R& values) -> ConstantArray<std::iter_value_t<decltype(std::ranges::begin(values))>>;

}  // namespace cube
