// A tuner's arguments with the types erased, and the two ways to tell calls apart: by their key, and exactly.
#pragma once

#include <bit>
#include <cube/core/number.hpp>
#include <cube/lang/structs/layout.hpp>
#include <cube/runtime/memory/storage.hpp>
#include <string>

namespace cube::detail::tuning {

/// What a GPU's allocations have. No kernel can tell addresses apart that are equal modulo this.
inline constexpr u64 full_alignment = 256;

/// A buffer if it has `storage`, a view if it has a `view` too, and else a number.
struct TunedArgument {
  Number number = 0;
  bool is_enumerator = false;

  const Storage* storage = nullptr;
  const View* view = nullptr;
  Span<Field> fields = {};  ///< the scalars of one element
  u64 bytes_each = 0;
  bool holds_structs = false;

  Extent extent() const { return storage != nullptr ? storage->extent() : Extent(); }
};

using Arguments = Span<TunedArgument>;

/// Gives `use` all that a candidate can learn of its arguments, other than their elements and where they lie.
template <class Use>
void for_each_fact(const DeviceCore& device, Arguments arguments, const Use& use) {
  use(reinterpret_cast<u64>(&device));
  for (const TunedArgument& argument : arguments) {
    if (argument.storage == nullptr) {
      use(argument.number.bits_as(argument.number.type()));
      continue;
    }
    const Extent extent = argument.extent();
    use(extent.allocation != nullptr ? reinterpret_cast<u64>(&seam::device_of(*extent.allocation)) : 0);
    use(extent.bytes);
    use(extent.address % full_alignment);
    for (const TunedArgument* earlier = arguments.begin(); earlier != &argument; ++earlier)
      use(earlier->extent().overlaps(extent) ? 2 * (extent.address - earlier->extent().address) + 1 : 0);
    if (argument.view == nullptr) continue;
    use(argument.view->shape.size());
    for (const u64 size : argument.view->shape) use(size);
    for (const u64 stride : argument.view->strides) use(stride);
  }
}

// The texts below are part of the saved file's format.

/// The next power of two.
constexpr u64 bucket_of(u64 size) { return size == 0 ? 0 : std::bit_ceil(size >> 63 != 0 ? u64{1} << 63 : size); }

inline std::string key_of_number(const TunedArgument& argument) {
  const Number& number = argument.number;
  const Scalar type = number.type();
  if (argument.is_enumerator) return text({"enum ", number.to_text()});
  if (is_float(type)) return name_of(type);
  const u64 bits = number.bits_as(Scalar::u64);
  if (number.is_negative_integer()) return text({name_of(type), " -", bucket_of(0 - bits)});
  return text({name_of(type), " ", bucket_of(bits)});
}

inline std::string key_of_memory(const TunedArgument& argument) {
  const std::string type =
      argument.holds_structs ? text({"struct", argument.bytes_each}) : name_of(argument.fields[0].scalar);
  if (argument.view == nullptr) return text({type, "[", bucket_of(argument.storage->count()), "]"});

  // Which axis is consecutive in memory decides as much about speed as the sizes do.
  std::string shape, layout = " strided";
  for (std::size_t axis = 0; axis < argument.view->shape.size(); ++axis) {
    const u64 size = argument.view->shape[axis];
    append_item(shape, {bucket_of(size)});
    if (size > 1 && argument.view->strides[axis] == 1) layout = text({" along ", axis});
  }
  return text({type, "[", shape, "]", layout});
}

inline std::string key_of(Arguments arguments) {
  std::string key;
  for (const TunedArgument& argument : arguments)
    append_item(key, {argument.storage != nullptr ? key_of_memory(argument) : key_of_number(argument)});
  return text({"(", key, ")"});
}

}  // namespace cube::detail::tuning
