// The checks that every entry point goes through, and the driver's state from cuInit to exit.
#include "api.hpp"

#include <pthread.h>

#include <cstdarg>
#include <cstdio>

#include "log.hpp"

namespace simgpu::driver {
namespace {

enum class Phase { uninitialized, running, forked, shut_down };
Phase phase = Phase::uninitialized;

std::string vformat(const char* pattern, std::va_list arguments) {
  std::va_list again;
  va_copy(again, arguments);
  std::string text(std::vsnprintf(nullptr, 0, pattern, arguments), '\0');
  std::vsnprintf(text.data(), text.size() + 1, pattern, again);
  va_end(again);
  return text;
}

void shut_down() {
  const std::lock_guard lock(driver_mutex);
  if (phase == Phase::running) log_exit();
  phase = Phase::shut_down;
}

void start_driver() {
  phase = Phase::running;
  std::atexit(shut_down);
  pthread_atfork([] { driver_mutex.lock(); }, [] { driver_mutex.unlock(); },
                 [] {
                   phase = Phase::forked;
                   driver_mutex.unlock();
                 });
}

void require_running() {
  REQUIRE(phase != Phase::uninitialized, NOT_INITIALIZED, "cuInit has not succeeded yet");
  REQUIRE(phase != Phase::forked, NOT_INITIALIZED, "this process was forked after cuInit");
  REQUIRE(phase != Phase::shut_down, DEINITIALIZED, "the process is exiting and the driver has already shut down");
}

void admit(EntryPoint& entry) {
  const Config& settings = config();
  if (entry.calls++ == 0) entry.since = introduced_in(entry.symbol);
  if (!settings.log_path.empty()) log_call(entry.symbol);
  REQUIRE(!in_host_function, NOT_PERMITTED, "called from inside a host function or stream callback");
  REQUIRE(entry.since <= settings.driver_version, NOT_SUPPORTED,
          "a version %d driver does not export this symbol, which came with %d", settings.driver_version, entry.since);
  if (entry.needs == Needs::initialization) require_running();
  for (const InjectedFailure& failure : settings.failures)
    if (failure.call == entry.calls && failure.symbol == entry.symbol) refuse(failure.code, "injected by SIMGPU_FAIL");
}

}  // namespace

std::mutex driver_mutex;

std::string format(const char* pattern, ...) {
  std::va_list arguments;
  va_start(arguments, pattern);
  std::string text = vformat(pattern, arguments);
  va_end(arguments);
  return text;
}

void refuse(CUresult code, const char* pattern, ...) {
  std::va_list arguments;
  va_start(arguments, pattern);
  std::string why = vformat(pattern, arguments);
  va_end(arguments);
  throw Refusal{code, std::move(why)};
}

bool driver_is_running() { return phase == Phase::running; }

std::uintptr_t fresh_handle() {
  static std::uintptr_t last = std::uintptr_t{1} << 45;
  return last += 16;
}

CUresult dispatch(EntryPoint& entry, CUresult (*invoke)(void*), void* body) {
  const std::lock_guard lock(driver_mutex);
  Refusal refusal;
  try {
    admit(entry);
    return invoke(body);
  } catch (Refusal& thrown) {
    refusal = std::move(thrown);
  } catch (const std::bad_alloc&) {
    refusal = {CUDA_ERROR_OUT_OF_MEMORY, "the host is out of memory"};
  } catch (const std::exception& error) {
    refusal = {CUDA_ERROR_UNKNOWN, format("a bug in simgpu: %s", error.what())};
  }
  report(entry.symbol, refusal);
  return refusal.code;
}

}  // namespace simgpu::driver

using namespace simgpu::driver;

CUresult cuInit(unsigned flags) {
  return call<Needs::nothing>(__func__, [&] {
    REQUIRE(flags == 0, INVALID_VALUE, "the flags must be 0");
    REQUIRE(config().devices > 0, NO_DEVICE, "SIMGPU_DEVICES is 0");
    if (phase == Phase::uninitialized) start_driver();
    require_running();
  });
}

CUresult cuDriverGetVersion(int* version) {
  return call<Needs::nothing>(__func__, [&] { deref(version) = config().driver_version; });
}
