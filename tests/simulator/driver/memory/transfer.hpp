// Copies and fills. Each blocks the host only where NVIDIA's "API synchronization behavior" promises that it does.
#pragma once

#include <optional>

#include "../core/api.hpp"

namespace simgpu::driver {

enum class Space { host, device, either };  // what the entry point says a pointer is

struct Operand {
  std::uint64_t address;
  Space space;
  std::size_t pitch = 0;
};

struct Extent {
  std::size_t width, height = 1;  // bytes, rows
};

// The stream of an ...Async call; blocking_call for the others, which use the default stream.
using Queue = std::optional<CUstream>;
constexpr Queue blocking_call = std::nullopt;

void copy(Operand destination, Operand source, Extent extent, Queue queue);
void fill(Operand destination, std::uint32_t value, std::size_t value_bytes, Extent extent, Queue queue);

}  // namespace simgpu::driver
