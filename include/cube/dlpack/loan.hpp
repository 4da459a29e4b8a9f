// Memory that a DLPack consumer has borrowed, and the ordering of its work with cube's.
#pragma once

#include <cube/dlpack/description.hpp>
#include <utility>
#include <vector>

namespace cube::detail::dlpack {

/// To cube, all that the consumer does is work on its stream that writes the memory.
class Loan {
 public:
  Loan(StreamHandle consumer, const View& view, Scalar type)
      : consumer_(std::move(consumer)),
        storage_(view.storage),
        shape_(view.shape.begin(), view.shape.end()),
        strides_(view.strides.begin(), view.strides.end()) {
    if (seam::kind_of(*consumer_) != StreamKind::runs)
      fail<Error>({"to_dlpack needs a stream that runs its work. Call it outside capture and precompile"});
    const DeviceCore& device = seam::device_of(*consumer_);
    if (storage_.extent().allocation != nullptr && &storage_.device() != &device) {
      fail<LaunchError>({"to_dlpack was given a buffer on ", seam::name_of(storage_.device()), " and a stream on ",
                         seam::name_of(device), ". Give it the consumer's stream on the buffer's device"});
    }
    seam::check_export(storage_.extent());
    seam::call_native(*consumer_, {{storage_.extent(), true}}, [](void*) {});
    tensor = {.data = seam::native_pointer(storage_.extent()),
              .device = place_of(device),
              .ndim = static_cast<int>(shape_.size()),
              .dtype = dtype_of(type),
              .shape = shape_.data(),
              .strides = strides_.data(),
              .byte_offset = 0};
  }
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;

  /// The consumer's work may still be queued, so neither the pool nor another stream may have the memory before that.
  ~Loan() { seam::end_loan(consumer_, storage_.extent()); }

  DLTensor tensor = {};

 private:
  StreamHandle consumer_;
  Storage storage_;
  std::vector<i64> shape_, strides_;
};

}  // namespace cube::detail::dlpack
