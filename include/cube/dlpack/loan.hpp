// Memory that a DLPack consumer has borrowed, and the ordering of its work with cube's.
#pragma once

#include <cube/dlpack/description.hpp>
#include <memory>
#include <utility>
#include <vector>

namespace cube::detail::dlpack {

/// To cube, all that the consumer does is work on its stream that writes the memory.
class Loan {
 public:
  Loan(StreamHandle consumer, const View& view, Scalar type)
      : consumer_(std::move(consumer)),
        storage_(std::make_shared<const Storage>(view.storage)),
        shape_(view.shape.begin(), view.shape.end()),
        strides_(view.strides.begin(), view.strides.end()) {
    if (seam::kind_of(*consumer_) != StreamKind::runs)
      fail<Error>({"to_dlpack needs a stream that runs its work. Call it outside capture and precompile"});
    const DeviceCore& device = seam::device_of(*consumer_);
    if (storage_->extent().allocation != nullptr && &storage_->device() != &device) {
      fail<LaunchError>({"to_dlpack was given a buffer on ", seam::name_of(storage_->device()), " and a stream on ",
                         seam::name_of(device), ". Give it the consumer's stream on the buffer's device"});
    }
    note_consumer();
    tensor = {.data = seam::native_pointer(storage_->extent()),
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
  ~Loan() {
    try {
      note_consumer();
    } catch (const std::exception&) {
      keep_for_consumer();
    }
  }

  DLTensor tensor = {};

 private:
  void note_consumer() const {
    seam::call_native(*consumer_, {{storage_->extent(), true}}, false, [](void*) {});
  }

  /// A garbage collector may end the loan inside a capture, where no work can be noted. Wrapped memory keeps its owner
  /// until its stream has got there. If that fails too, the device is gone, and all work with it.
  void keep_for_consumer() const noexcept {
    try {
      const Storage wrapped(*consumer_, tensor.data, storage_->extent().bytes, 1, 1, storage_);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    }
  }

  StreamHandle consumer_;
  std::shared_ptr<const Storage> storage_;
  std::vector<i64> shape_, strides_;
};

}  // namespace cube::detail::dlpack
