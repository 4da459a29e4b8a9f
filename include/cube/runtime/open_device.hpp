// What every device does alike, on top of its Backend: locking, launching, and keeping failures from going unseen.
#pragma once

#include <cstring>
#include <cube/core/seq.hpp>
#include <cube/runtime/backend.hpp>
#include <cube/runtime/environment.hpp>
#include <cube/runtime/seam.hpp>
#include <cube/runtime/specialize.hpp>
#include <cube/runtime/write_history.hpp>
#include <memory>
#include <mutex>
#include <string>

namespace cube::detail {

class OpenDevice;

class Allocation {
 public:
  explicit Allocation(OpenDevice& device) : device(device) {}
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  inline ~Allocation();

  OpenDevice& device;
  u64 address = 0;  ///< 0 if it is empty
  WriteHistory history;
};

class OpenDevice final : public DeviceCore {
 public:
  OpenDevice(std::string name, std::unique_ptr<Backend> backend)
      : name_(std::move(name)), backend_(std::move(backend)) {}

  const std::string& name() const override { return name_; }
  std::string description() const override { return backend_->description(); }
  Target target() const override { return backend_->target(); }

  std::shared_ptr<Allocation> allocate(u64 count, u64 bytes_each, bool zeroed, Extent& extent) override {
    const u64 bytes = saturating_product(count, bytes_each);
    if (bytes >> 62 != 0) fail<OutOfMemory>({name_, " cannot hold ", count, " elements of ", bytes_each, " bytes"});
    auto allocation = std::make_shared<Allocation>(*this);
    const std::lock_guard lock(mutex_);
    if (bytes != 0) allocation->address = backend_->allocate(bytes, zeroed);
    extent = {allocation.get(), allocation->address, bytes};
    return allocation;
  }

  void release(u64 address) noexcept {
    const std::lock_guard lock(mutex_);
    backend_->release(address);
  }

  void write(const Extent& to, const void* from) override {
    if (to.bytes == 0) return;
    const std::lock_guard lock(mutex_);
    backend_->write(to.address, from, to.bytes);
    note_write(to, 0);
  }

  void read(void* to, const Extent& from, u64 bytes_each, Span<u64> shape, Span<u64> strides) override {
    const std::lock_guard lock(mutex_);
    wait_and_throw();
    for (const WriteHistory::Write& write : from.allocation->history.within(from.address, from.address + from.bytes)) {
      if (const Failure* failure = failure_of(write.launch)) {
        throw_as(*failure, "this buffer holds what a failed launch left there; write it again before reading it. " +
                               failure->message);
      }
    }
    if (from.bytes != 0) gather(static_cast<char*>(to), from, bytes_each, shape, strides);
  }

  void launch(const Call& call, Profile* profile) override {
    if (profile != nullptr && !backend_->can_profile()) {
      fail<Unsupported>({message_prefix(call.kernel.name, call.kernel.location),
                         "only the check device can profile, and this is ", name_,
                         ". Use Device::open(\"check\"), with buffers of its own"});
    }
    for (const Argument& argument : call) {
      const Allocation* const allocation = argument.extent.allocation;
      if (allocation == nullptr || &allocation->device == this) continue;
      refuse_launch(call.kernel, {call.name_of(argument), " is on the device ", allocation->device.name(),
                                  ", but the launch is on ", name_, ". Download it, and upload it there"});
    }
    const Plan plan = plan_launch(call);
    if (volume(plan.cubes) == 0) return;
    const Specialization& first = specialize(call, plan.geometry, *backend_);
    const Specialization& specialization = outgrows_usize(call, plan.geometry, first.finest)
                                               ? specialize(call, plan_launch(call, true).geometry, *backend_)
                                               : first;

    const std::lock_guard lock(mutex_);
    backend_->launch(specialization.program, {plan.cubes, {call.arguments, call.count}, ++launches_, profile});
    has_unseen_launches_ = true;
    for (std::size_t i = 0; i < call.count; ++i) {
      if (specialization.written[i] != 0) note_write(call.arguments[i].extent, launches_);
    }
  }

  void sync() override {
    const std::lock_guard lock(mutex_);
    wait_and_throw();
  }

  /// For the end of the process: prints what nobody has received.
  void shut_down() noexcept {
    const std::lock_guard lock(mutex_);
    try {
      if (has_unseen_launches_) wait_and_throw();
    } catch (const std::exception& error) {
      tell_user({"the program ended without a sync or a download to receive this error: ", error.what()});
    }
    backend_->shut_down();
  }

 private:
  static constexpr std::size_t max_listed_failures = 8;
  /// Copying the gaps between a view's elements is quicker than a call for each, up to about this size.
  static constexpr u64 max_copied_gap = u64{64} * 1024;

  [[noreturn]] static void throw_as(const Failure& failure, const std::string& message) {
    if (failure.kind == ir::FaultKind::finding) throw CheckError(message);
    if (failure.kind == ir::FaultKind::assertion) throw AssertionError(message);
    throw BoundsError(message);
  }

  void wait_and_throw() {
    const std::size_t first = failures_.size();
    has_unseen_launches_ = false;
    for (Failure& failure : backend_->wait()) failures_.push_back(std::move(failure));
    finished_ = launches_;
    if (first == failures_.size()) return;
    std::string message = failures_[first].message;
    for (std::size_t i = first + 1, listed = 1; i < failures_.size() && listed < max_listed_failures; ++i) {
      if (message.find(failures_[i].message) != std::string::npos) continue;
      append(message, {"\nA later launch failed too: ", failures_[i].message});
      ++listed;
    }
    throw_as(failures_[first], message);
  }

  const Failure* failure_of(u64 launch) const {
    const auto found = std::partition_point(failures_.begin(), failures_.end(),
                                            [&](const Failure& f) { return f.last_launch < launch; });
    return found != failures_.end() && found->first_launch <= launch ? &*found : nullptr;
  }

  void note_write(const Extent& extent, u64 launch) {
    if (extent.bytes == 0) return;
    WriteHistory& history = extent.allocation->history;
    history.forget_finished(finished_, [&](u64 earlier) { return failure_of(earlier) != nullptr; });
    history.note({extent.address, extent.address + extent.bytes, launch});
  }

  void gather(char* to, const Extent& from, u64 bytes_each, Span<u64> shape, Span<u64> strides) {
    u64 count = 1;
    bool is_dense = true;
    for (std::size_t axis = shape.size(); axis-- > 0; count *= shape[axis])
      is_dense &= shape[axis] == 1 || strides[axis] == count;
    if (is_dense) return backend_->read(to, from.address, from.bytes);

    Seq<char> storage(from.bytes / count <= max_copied_gap ? from.bytes : 0);
    if (!storage.empty()) backend_->read(storage.begin(), from.address, from.bytes);
    Seq<u64> position(shape.size());
    for (u64 done = 0, offset = 0; done < count; ++done, to += bytes_each) {
      if (storage.empty()) {
        backend_->read(to, from.address + offset * bytes_each, bytes_each);
      } else {
        std::memcpy(to, &storage[offset * bytes_each], bytes_each);
      }
      for (std::size_t axis = shape.size(); axis-- > 0;) {
        offset += strides[axis];
        if (++position[axis] < shape[axis]) break;
        offset -= std::exchange(position[axis], 0) * strides[axis];
      }
    }
  }

  std::string name_;
  std::unique_ptr<Backend> backend_;
  std::mutex mutex_;
  u64 launches_ = 0, finished_ = 0;
  Seq<Failure> failures_;  // in the order of their launches
  bool has_unseen_launches_ = false;
};

Allocation::~Allocation() {
  if (address != 0) device.release(address);
}

}  // namespace cube::detail
