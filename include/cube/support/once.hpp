// Objects that are made on first use, without the lock of a function-local static.
//
// A child that is forked while another thread holds that lock would wait for it forever.
#pragma once

#include <atomic>

namespace cube::detail {

/// Threads that get here together each call `make`, and one result is kept. It is never destroyed.
template <class T, class Make>
T& made_once(std::atomic<T*>& slot, Make make) {
  T* kept = slot.load(std::memory_order_acquire);
  if (kept != nullptr) return *kept;
  T* const made = new T(make());
  if (slot.compare_exchange_strong(kept, made, std::memory_order_acq_rel)) return *made;
  delete made;
  return *kept;
}

/// The same, with a slot of its own for each lambda expression that is passed as `make`.
template <class Make>
auto& made_once(Make make) {
  static constinit std::atomic<decltype(make())*> slot = nullptr;
  return detail::made_once(slot, make);
}

}  // namespace cube::detail
