// Type-erased descriptions of a tuner's arguments.
#pragma once

#include <cube/core/number.hpp>
#include <cube/lang/structs/layout.hpp>
#include <cube/runtime/api.hpp>
#include <cube/runtime/memory/view.hpp>
#include <cube/support/span.hpp>

namespace cube::detail::tuning {

/// The alignment of a GPU's allocations. Addresses that are equal modulo this select the same kernels.
inline constexpr u64 full_alignment = 256;

/// A buffer if it has `storage`, a view if it has a `view` too, and otherwise a number or a reference.
struct TunedArgument {
  Number number = 0;
  bool is_enumerator = false;
  bool is_reference = false;  ///< The tuner passes it on and knows nothing about it.

  const Storage* storage = nullptr;
  const View* view = nullptr;
  Span<Field> fields = {};  ///< the scalars of one element
  u64 bytes_each = 0;
  bool holds_structs = false;

  Extent extent() const { return storage != nullptr ? storage->extent() : Extent(); }
};

using Arguments = Span<TunedArgument>;

/// Calls `use` with each number of a call's exact signature: everything that can decide whether a candidate accepts the
/// arguments. That is their devices, sizes, strides, alignment and overlap, and the values of the numbers.
template <class Use>
void visit_signature(const DeviceCore& device, Arguments arguments, const Use& use) {
  use(reinterpret_cast<u64>(&device));
  for (const TunedArgument& argument : arguments) {
    if (argument.storage == nullptr) {
      use(argument.number.bits_as(argument.number.type()));
      continue;
    }
    const Extent extent = argument.extent();
    use(extent.allocation != nullptr ? reinterpret_cast<u64>(&api::device_of(*extent.allocation)) : 0);
    use(extent.bytes);
    use(extent.address % full_alignment);
    for (const TunedArgument* earlier = arguments.begin(); earlier != &argument; ++earlier)
      use(earlier->extent().overlaps(extent) ? 2 * (extent.address - earlier->extent().address) + 1 : 0);
    if (argument.view == nullptr) continue;
    use(argument.view->shape.size());
    for (const u64 size : argument.view->shape) use(size);
    for (const u64 stride : argument.view->strides) use(stride);
    use(argument.view->reversed.bits);
  }
}

}  // namespace cube::detail::tuning
