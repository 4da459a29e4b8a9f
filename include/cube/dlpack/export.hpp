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
        strides_(view.strides.begin(), view.strides.end()) {
    if (api::kind_of(*consumer_) != StreamKind::runs)
      fail<Error>({"to_dlpack needs a stream that runs its work. Call it outside capture and precompile"});
    const DeviceCore& device = api::device_of(*consumer_);
    if (storage_.extent().allocation != nullptr && &storage_.device() != &device) {
      fail<LaunchError>({"to_dlpack was given a buffer on ", api::name_of(storage_.device()), " and a stream on ",
                         api::name_of(device), ". Give it the consumer's stream on the buffer's device"});
    }
    api::check_export(storage_.extent());
    api::call_native(*consumer_, {{storage_.extent(), true}}, [](void*) {});
    tensor = {.data = api::native_pointer(storage_.extent()),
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
