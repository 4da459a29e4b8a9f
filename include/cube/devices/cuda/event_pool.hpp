// Creates CUDA events, and keeps the returned ones for reuse until the process ends.
#pragma once

#include <cube/devices/cuda/context.hpp>
#include <cube/runtime/fork.hpp>
#include <mutex>
#include <vector>

#if CUBE_DETAIL_HAS_CUDA

namespace cube::detail::cuda {

class EventPool {
 public:
  explicit EventPool(Context& context) : context_(context) {}

  void* take(bool is_timed) {
    {
      const std::lock_guard lock(mutex_);
      if (std::vector<void*>& spare = spare_[is_timed]; !spare.empty()) {
        void* const event = spare.back();
        spare.pop_back();
        return event;
      }
    }
    const Context::Current current(context_);
    CUevent event = nullptr;
    context_.check(context_.driver.cuEventCreate(&event, is_timed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING),
                   "creating an event");
    return context_.own(Context::Kind::event, event);
  }

  void put_back(void* event, bool is_timed) {
    const std::lock_guard lock(mutex_);
    spare_[is_timed].push_back(event);
  }

 private:
  Context& context_;
  Mutex mutex_;
  std::vector<void*> spare_[2];  // untimed, and timed
};

}  // namespace cube::detail::cuda

#endif
