// Translates between DLPack's description of a tensor and cube's.
#pragma once

#include <dlpack/dlpack.h>

#include <cube/core/scalar_type.hpp>
#include <cube/runtime/memory/view.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace cube::detail::dlpack {

inline DLDataType dtype_of(Scalar type) {
  // kDLBool, kDLFloat8_e4m3fn and kDLFloat8_e5m2, which older headers do not name.
  constexpr u8 boolean = 6, e4m3fn = 10, e5m2 = 12;
  u8 code = is_float(type) ? kDLFloat : is_signed(type) ? kDLInt : kDLUInt;
  if (type == Scalar::boolean) code = boolean;
  if (type == Scalar::bf16) code = kDLBfloat;
  if (is_byte_float(type)) code = type == Scalar::e4m3 ? e4m3fn : e5m2;
  return {code, static_cast<u8>(bits_of(type)), 1};
}

inline DLDevice dlpack_device_of(const DeviceCore& device) {
  constexpr std::string_view gpu = "cuda:";
  const std::string& name = api::name_of(device);
  return name.starts_with(gpu) ? DLDevice{kDLCUDA, std::stoi(name.substr(gpu.size()))} : DLDevice{kDLCPU, 0};
}

[[noreturn]] inline void refuse_tensor(TextParts why) { fail<Error>({"cannot take this DLPack tensor: ", text(why)}); }

inline void check_dtype(const DLDataType& given, Scalar wanted) {
  if (given.lanes != 1) {
    refuse_tensor({"its elements have ", given.lanes, " lanes. Describe it with one lane, and one more axis for them"});
  }
  const auto is_given = [&](Scalar type) { return dtype_of(type).code == given.code && bits_of(type) == given.bits; };
  if (is_given(wanted)) return;
  for (std::size_t i = 0; i < std::size(scalar_facts); ++i) {
    if (const auto type = static_cast<Scalar>(i); is_given(type))
      refuse_tensor(
          {"it holds ", name_of(type), ", not ", name_of(wanted), ". Ask for that type, or convert it first"});
  }
  refuse_tensor({"cube has no element type for its type code ", given.code, " of ", given.bits, " bits. Convert it to ",
                 name_of(wanted), " first"});
}

inline void check_device(const DLDevice& given, const DeviceCore& device) {
  const DLDevice own = dlpack_device_of(device);
  const auto type = static_cast<int>(given.device_type);
  if (type == kDLCUDAHost) return;
  if (own.device_type == kDLCPU && type == kDLCPU) return;
  if (own.device_type == kDLCUDA && (type == kDLCUDAManaged || (type == kDLCUDA && given.device_id == own.device_id)))
    return;
  const std::string where = type == kDLCPU    ? "in the host's memory"
                            : type == kDLCUDA ? text({"on cuda:", given.device_id})
                                              : text({"on a device of DLPack's type ", type});
  fail<LaunchError>({"cannot take this DLPack tensor: it is ", where, ", but the stream is on ", api::name_of(device),
                     ". Use a stream of the device that holds it, or copy it first"});
}

/// Where a tensor's elements lie. `span` counts them from the lowest address to the highest, with the gaps.
struct Layout {
  std::vector<u64> shape, strides;  ///< The strides are magnitudes.
  std::vector<u64> backwards;       ///< the axes whose strides are negative
  u64 span = 1;
  u64 first = 0;  ///< where the first element is within the span
  bool is_row_major = true;
};

inline Layout layout_of(const DLTensor& tensor) {
  if (tensor.ndim < 0 || (tensor.ndim > 0 && tensor.shape == nullptr))
    refuse_tensor({"its ndim is ", tensor.ndim, ". That must be 0 or more, and shape must point to as many sizes"});
  Layout layout;
  for (int axis = 0; axis < tensor.ndim; ++axis) {
    if (tensor.shape[axis] < 0) refuse_tensor({"axis ", axis, " has size ", tensor.shape[axis], ". Give 0 or more"});
    layout.shape.push_back(static_cast<u64>(tensor.shape[axis]));
  }
  const bool is_empty = View::count_of(layout.shape) == 0;
  layout.strides.resize(layout.shape.size());
  u64 dense = 1;
  for (std::size_t axis = layout.shape.size(); axis-- > 0;) {
    // Producers give an axis of size 1 an arbitrary stride, and an odd one would reduce the vector width.
    const bool is_given = tensor.strides != nullptr && !is_empty && layout.shape[axis] != 1;
    const bool is_reversed = is_given && tensor.strides[axis] < 0;
    const u64 given = is_given ? static_cast<u64>(tensor.strides[axis]) : dense;
    const u64 stride = layout.strides[axis] = is_reversed ? 0 - given : given;
    const u64 reach = saturating_product(layout.shape[axis] - 1, stride);
    layout.is_row_major &= stride == dense && !is_reversed;
    layout.span = saturating_sum(layout.span, reach);
    if (is_reversed) {
      layout.backwards.push_back(axis);
      layout.first = saturating_sum(layout.first, reach);
    }
    dense = saturating_product(dense, layout.shape[axis]);
  }
  if (is_empty) layout.span = 0;
  return layout;
}

/// The lowest address of any element.
inline const void* start_of(const DLTensor& tensor, const Layout& layout, Scalar type) {
  if (layout.span == 0) return nullptr;
  const u64 data = reinterpret_cast<u64>(tensor.data), start = data + tensor.byte_offset;
  if (data == 0)
    refuse_tensor(
        {"its data is null, which only an empty tensor's may be, and its shape is ", list_text(layout.shape)});
  const u64 bytes = saturating_product(layout.span, bytes_of(type));
  const u64 below = saturating_product(layout.first, bytes_of(type));
  if (saturating_sum(saturating_sum(data, tensor.byte_offset), bytes) >= address_limit || below >= start) {
    refuse_tensor({"the shape ", list_text(layout.shape), ", the strides ", list_text(layout.strides),
                   " and the byte_offset ", tensor.byte_offset, " reach past all memory. Strides count elements"});
  }
  if (!is_multiple(start, bytes_of(type))) {
    refuse_tensor({"data plus byte_offset is 0x", hex_text(start, 16), ", and ", name_of(type), " must be aligned to ",
                   bytes_of(type), " bytes. Make a copy first"});
  }
  return reinterpret_cast<const void*>(start - below);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace cube::detail::dlpack
