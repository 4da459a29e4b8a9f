// What every entry point uses: the global lock, error reporting, and tables of opaque handles.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <type_traits>
#include <unordered_map>
#include <utility>

#include "config.hpp"
#include "cuda_api.hpp"

namespace simgpu::driver {

// Thrown anywhere below an entry point; becomes its result and one line on stderr.
struct Refusal {
  CUresult code;
  std::string why;
};

[[gnu::format(printf, 1, 2)]] std::string format(const char* pattern, ...);
[[noreturn, gnu::cold, gnu::format(printf, 2, 3)]] void refuse(CUresult code, const char* pattern, ...);

#define REQUIRE(condition, code, ...) ((condition) ? void() : refuse(CUDA_ERROR_##code, __VA_ARGS__))

template <class T>
T& deref(T* pointer) {
  REQUIRE(pointer, INVALID_VALUE, "a required pointer argument is null");
  return *pointer;
}

template <class T>
void set_optional(T* pointer, std::type_identity_t<T> value) {
  if (pointer) *pointer = value;
}

constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t unit) { return (value + unit - 1) / unit * unit; }

// Driver state is never destroyed, because a client's static destructors may still call in.
template <class T>
T& never_destroyed() {
  return *new T();
}

// Guards all driver state. An entry point gives it up only while it waits for a host function.
extern std::mutex driver_mutex;
inline thread_local bool in_host_function = false;
inline thread_local bool in_per_thread_variant = false;  // inside a _ptds or _ptsz entry point

const char* error_name(CUresult code);     // null if unknown
int introduced_in(std::string_view name);  // the CUDA version; 0 if obsolete or not implemented
bool driver_is_running();

enum class Needs { nothing, initialization };

struct EntryPoint {
  const char* symbol;
  Needs needs;
  std::uint64_t calls = 0;
  int since = 0;
};

CUresult dispatch(EntryPoint& entry, CUresult (*invoke)(void*), void* body);

// Runs the body of an entry point. The body returns nothing, or a CUresult that needs no explanation.
template <Needs needs = Needs::initialization, class Body>
CUresult call(const char* symbol, Body body) {
  static EntryPoint entry{symbol, needs};
  const auto invoke = [](void* erased) {
    if constexpr (std::is_void_v<decltype(body())>) {
      (*static_cast<Body*>(erased))();
      return CUDA_SUCCESS;
    } else {
      return (*static_cast<Body*>(erased))();
    }
  };
  return dispatch(entry, invoke, &body);
}

// Unique for the life of the process, so that a stale handle, or one of another type, never matches.
std::uintptr_t fresh_handle();

template <class Handle, class T>
class HandleTable {
 public:
  Handle add(std::shared_ptr<T> object) {
    const auto handle = reinterpret_cast<Handle>(fresh_handle());
    objects_.emplace(handle, std::move(object));
    return handle;
  }

  T* find(Handle handle) const {
    const auto found = objects_.find(handle);
    return found == objects_.end() ? nullptr : found->second.get();
  }

  const std::shared_ptr<T>& at(Handle handle, const char* noun, CUresult code = CUDA_ERROR_INVALID_HANDLE) const {
    const auto found = objects_.find(handle);
    if (found == objects_.end()) refuse(code, "%p is not a live %s", static_cast<void*>(handle), noun);
    return found->second;
  }

  void erase(Handle handle) { objects_.erase(handle); }

  template <class Visitor>
  void for_each(Visitor visit) const {
    for (const auto& item : objects_) visit(*item.second);
  }

  template <class Predicate>
  void erase_if(Predicate should_erase) {
    std::erase_if(objects_, [&](const auto& item) { return should_erase(*item.second); });
  }

 private:
  std::unordered_map<Handle, std::shared_ptr<T>> objects_;
};

}  // namespace simgpu::driver
