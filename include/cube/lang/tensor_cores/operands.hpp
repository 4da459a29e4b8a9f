// The parameter types of the tensor-core operations, and the checks of arguments and of the target that they share.
#pragma once

#include <cube/ir/intrinsics/matrix.hpp>
#include <cube/lang/operators.hpp>
#include <cube/lang/topology.hpp>
#include <cube/support/function_ref.hpp>
#include <initializer_list>
#include <string>

namespace cube {
namespace concepts {
/// What a tile or a fragment can hold.
template <class T>
concept TileElement = Storable<T> && !std::same_as<T, bool>;

}  // namespace concepts

namespace proxy {

/// A host integer of any type.
struct Count {
  template <HostInteger N>
  Count(N given) : number(given) {}
  template <DeviceValue X>
  Count(const X& /*given*/) : number(0) {
    static_assert(never<X>,
                  "cube: this size is needed while tracing, so it must be a host integer. Pass it as a Comptime<int> "
                  "parameter");
  }

  /// Returns the number if it is a multiple of `step` from `min` to `max`, and throws otherwise. `what` begins the
  /// message.
  u32 checked(const std::string& what, u32 min, u32 max, u32 step = 1) const {
    const u64 bits = number.bits_as(Scalar::u64);
    if (number.is_negative_integer() || bits < min || bits > max || bits % step != 0) {
      Trace::current().fail({what, " must be ", step == 1 ? "" : text({"a multiple of ", step, " "}), "from ", min,
                             " to ", max, ", and not ", number.to_text()});
    }
    return static_cast<u32>(bits);
  }

  Number number;
};

struct Extents {
  Count rows, columns;
};

/// The coordinates, in a tensor, of a matrix's first element. The matrix lies along the last two axes.
/// It is a braced list, or a std::vector for code that takes tensors of any rank.
using Corner = detail::Span<Index>;

}  // namespace proxy

namespace detail::record {

using Word = proxy::Value<u32>;

inline Word word(u32 number) { return Word(u32_constant(number)); }

/// Throws Unsupported unless the target's capabilities pass `has_feature`. The message names the oldest GPU that does.
inline void require(FunctionRef<bool(const Capabilities&)> has_feature, const std::string& what, const char* query,
                    const char* architecture_suffix = "") {
  if (has_feature(capabilities())) return;
  fail_unsupported(text({what, " needs ", oldest_architecture_with(has_feature), architecture_suffix}), query);
}

/// For what every GPU with tensor cores has, whichever types they multiply.
inline void require_tensor_cores(const char* what, SourceLocation at = {}) {
  Trace::current(at);
  require([](const Capabilities& device) { return device.mma_rows != 0; }, what, "has_mma<f16>()");
}

inline void require_async_copy(const char* what, SourceLocation at) {
  Trace::current(at);
  require([](const Capabilities& device) { return device.has_async_copy; }, what, "has_async_copy()");
}

inline void require_tensor_copy(const char* what, SourceLocation at = {}) {
  Trace::current(at);
  require([](const Capabilities& device) { return device.has_tensor_copy; }, what, "has_tensor_copy()");
}

inline void require_groups(const char* what, SourceLocation at) {
  const Trace& trace = Trace::current(at);
  // NVIDIA adds an "a" to an architecture's name for the features that later ones do not inherit.
  require([](const Capabilities& device) { return device.has_group_mma; }, what, "has_group_mma()", "a");
  if (cube_dim() % ir::group_units == 0) return;
  trace.fail({what, " needs groups of 128 units, and a cube has ", cube_dim(), ". Launch a multiple of 128"});
}

/// Returns `x` where `index < size`. Elsewhere it returns zero, and the launch fails with `message`, in which {} stands
/// for the index. A constant index that is out of range throws at once.
inline ir::Value guard_or_fail(ir::Value x, ir::Value index, u64 size, const std::string& message) {
  Trace& trace = Trace::current();
  if (const ir::Function& function = trace.function(); function.is_constant(index)) {
    if (function.constant_bits(index) < size) return x;
    const std::size_t placeholder = message.rfind("{}");
    trace.fail({message.substr(0, placeholder),
                Number::from_bits(trace.type(index).scalar, function.constant_bits(index)).to_text(),
                message.substr(placeholder + 2)});
  }
  const ir::Value limit = trace.constant(trace.index_type(), size);
  const ir::Value safe = trace.value(Op::select, {trace.in_range(index, limit), x, trace.zero(trace.type(x))});
  return trace.value(Op::guard, {safe, index, limit},
                     ir::CheckAttributes{.text = trace.intern(message), .is_unmaskable = true});
}

/// Checks that `index` names one of `size` things, and converts it to u32.
inline Word checked_index(ir::Value index, u32 size, const char* thing) {
  return Word(guard_or_fail(Trace::current().cast(index, Scalar::u32), index, size,
                            text({"there is no ", thing, " {}. Name one from 0 to ", size - 1})));
}

inline void wait(ir::Queue queue, proxy::Count pending) {
  Trace& trace = Trace::current();
  const u32 groups = pending.checked("the number left pending", 0, queue == ir::Queue::multiplies ? 7 : 63);
  trace.add(Op::wait_group, {}, ir::QueueAttributes{.queue = queue, .pending = static_cast<u8>(groups)});
  trace.note_write();
}

}  // namespace detail::record
}  // namespace cube
