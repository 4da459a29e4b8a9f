// Keeps a tensor alive while a DLPack consumer has it, and orders the consumer's work with cube's.
#pragma once

#include <cube/dlpack/description.hpp>
#include <utility>
#include <vector>

namespace cube::detail::dlpack {

/// Whatever the consumer does counts as a write to the memory, on its stream.
class Export {
 public:
  Export(StreamHandle consumer, const View& view, Scalar type)
      : consumer_(std::move(consumer)),
        storage_(view.storage),
        shape_(view.shape.begin(), view.shape.end()),
        strides_(view.signed_strides()) {
    if (api::kind_of(*consumer_) != StreamKind::runs)
      fail<Error>({"to_dlpack needs a stream that runs its work. Call it outside capture and precompile"});
    const DeviceCore& device = api::device_of(*consumer_);
    if (storage_.extent().allocation != nullptr && &storage_.device() != &device) {
      fail<LaunchError>({"to_dlpack was given a buffer on ", api::name_of(storage_.device()), " and a stream on ",
                         api::name_of(device), ". Give it the consumer's stream on the buffer's device"});
    }
    api::check_export(storage_.extent());
    api::call_native(*consumer_, {{storage_.extent(), true}}, [](void*) {});
    // DLPack points to the first element, which is at the high end of each reversed axis.
    i64 first = 0;
    for (std::size_t axis = 0; axis < shape_.size(); ++axis)
      first -= std::min<i64>(strides_[axis], 0) * (shape_[axis] - 1);
    tensor = {.data = static_cast<u8*>(api::native_pointer(storage_.extent())) + first * bytes_of(type),
              .device = dlpack_device_of(device),
              .ndim = static_cast<int>(shape_.size()),
              .dtype = dtype_of(type),
              .shape = shape_.data(),
              .strides = strides_.data(),
              .byte_offset = 0};
  }
  Export(const Export&) = delete;
  Export& operator=(const Export&) = delete;

  /// The consumer's work may still be queued, so the memory must not be reused before that has run.
  ~Export() { api::end_export(consumer_, storage_.extent()); }

  DLTensor tensor = {};

 private:
  StreamHandle consumer_;
  Storage storage_;
  std::vector<i64> shape_, strides_;
};

}  // namespace cube::detail::dlpack
