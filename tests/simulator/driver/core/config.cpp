// Parses the SIMGPU_* environment variables.
#include "config.hpp"

#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "api.hpp"
#include "device.hpp"

namespace simgpu::driver {
namespace {

[[noreturn]] void reject(const char* variable, const char* expected) {
  std::fprintf(stderr, "simgpu: %s=%s: expected %s\n", variable, std::getenv(variable), expected);
  std::_Exit(2);
}

std::string_view setting(const char* variable) {
  const char* value = std::getenv(variable);
  return value ? value : "";
}

bool parse_in_range(std::string_view digits, int low, int high, int& value) {
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
  return error == std::errc() && end == digits.end() && value >= low && value <= high;
}

int number_setting(const char* variable, int value, int low, int high) {
  if (!setting(variable).empty() && !parse_in_range(setting(variable), low, high, value))
    reject(variable, format("a number from %d to %d", low, high).c_str());
  return value;
}

// Removes and returns everything before the first separator.
std::string_view take_field(std::string_view& list, char separator) {
  const std::string_view head = list.substr(0, list.find(separator));
  list.remove_prefix(std::min(list.size(), head.size() + 1));
  return head;
}

std::vector<InjectedFailure> injected_failures() {
  std::vector<InjectedFailure> all;
  for (std::string_view list = setting("SIMGPU_FAIL"); !list.empty();) {
    std::string_view item = take_field(list, ',');
    const std::string symbol(take_field(item, ':'));
    int call = 0, code = symbol.find("Alloc") != std::string::npos ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_UNKNOWN;
    if (!introduced_in(symbol) || !parse_in_range(take_field(item, ':'), 1, INT32_MAX, call) ||
        (!item.empty() && !parse_in_range(item, 1, CUDA_ERROR_UNKNOWN, code)))
      reject("SIMGPU_FAIL", "SYMBOL:N[:CODE],... with the versioned symbol, as in cuMemAlloc_v2:3");
    all.push_back({symbol, static_cast<std::uint64_t>(call), static_cast<CUresult>(code)});
  }
  return all;
}

Config read_config() {
  Config c{.arch = number_setting("SIMGPU_ARCH", 90, 75, 90),
           .devices = number_setting("SIMGPU_DEVICES", 1, 0, 16),
           .driver_version = number_setting("SIMGPU_DRIVER_VERSION", 13000, 11000, 99990),
           .memory_bytes = static_cast<std::size_t>(number_setting("SIMGPU_MEMORY_MB", 2048, 1, 1 << 20)) << 20,
           .quiet = number_setting("SIMGPU_QUIET", 0, 0, 1) == 1,
           .skip_kernels = number_setting("SIMGPU_SKIP_KERNELS", 0, 0, 1) == 1,
           .log_path = std::string(setting("SIMGPU_LOG")),
           .ptxas = std::string(setting("SIMGPU_PTXAS")),
           .failures = injected_failures()};
  if (!find_model(c.arch)) reject("SIMGPU_ARCH", "75, 80, 86, 89 or 90");
  return c;
}

}  // namespace

const Config& config() {
  static const Config& instance = *new Config(read_config());
  return instance;
}

}  // namespace simgpu::driver
