// Checks the operands of copies and fills, and queues them.
#include "transfer.hpp"

#include <cinttypes>
#include <cstring>

#include "../streams/stream.hpp"
#include "memory.hpp"

namespace simgpu::driver {
namespace {

constexpr std::size_t staging_capacity = 256 << 20;

struct CheckedOperand {
  std::uint64_t address;
  std::size_t pitch, span;
  AllocationPtr allocation;  // null for pageable memory

  bool pageable() const { return !allocation; }
  bool on_host() const { return !allocation || allocation->on_host(); }

  // To be called when the transfer runs: stream-ordered memory may not exist yet, or no longer.
  std::byte* bytes() const {
    if (pageable()) return reinterpret_cast<std::byte*>(address);
    const Region region = find_mapped(address, nullptr);
    REQUIRE(region.size, ILLEGAL_ADDRESS, "by the time a copy or memset ran, %#" PRIx64 " was %s", address,
            describe_address(address).c_str());
    return region.host + (address - region.base);
  }
};

CheckedOperand check_operand(const Operand& operand, Extent extent, const char* role) {
  const auto [address, space, pitch] = operand;
  REQUIRE(extent.height == 1 || (pitch >= extent.width && pitch <= max_pitch && extent.height <= UINT32_MAX),
          INVALID_VALUE, "the %s's pitch %zu does not suit %zu rows of %zu bytes", role, pitch, extent.height,
          extent.width);
  const std::size_t span = (extent.height - 1) * pitch + extent.width;
  REQUIRE(address && address + span > address, INVALID_VALUE, "the %s is null or its size overflows", role);
  REQUIRE(space != Space::host || !is_device_address(address), INVALID_VALUE,
          "the %s %#" PRIx64 " is a device address where a host pointer is needed", role, address);
  AllocationPtr allocation = find_allocation(address);
  if (allocation) {
    REQUIRE(allocation->holds(address, span), INVALID_VALUE,
            "the %s's %zu bytes at offset %" PRIu64 " overrun its allocation of %zu", role, span,
            address - allocation->region.base, allocation->region.size);
  } else {
    REQUIRE(space != Space::device && !is_device_address(address), INVALID_VALUE, "the %s %#" PRIx64 " is %s", role,
            address, describe_address(address).c_str());
    REQUIRE(!find_allocation(address, span), INVALID_VALUE, "the %s is partly pageable and partly pinned", role);
  }
  return {address, pitch, span, std::move(allocation)};
}

bool overlap(const CheckedOperand& a, const CheckedOperand& b, Extent extent) {
  for (std::size_t i = 0, j = 0; i < extent.height && j < extent.height;) {
    const std::uint64_t row_a = a.address + i * a.pitch, row_b = b.address + j * b.pitch;
    if (row_a < row_b + extent.width && row_b < row_a + extent.width) return true;
    ++(row_a < row_b ? i : j);
  }
  return false;
}

void copy_rows(std::byte* to, std::size_t to_pitch, const std::byte* from, std::size_t from_pitch, Extent extent) {
  for (std::size_t row = 0; row < extent.height; ++row)
    std::memcpy(to + row * to_pitch, from + row * from_pitch, extent.width);
}

// The driver's private copy of a pageable source, taken before the call returns.
struct Staging {
  static inline std::size_t bytes_in_use = 0;
  std::vector<std::byte> data;

  Staging(const CheckedOperand& from, Extent extent) : data(extent.width * extent.height) {
    copy_rows(data.data(), extent.width, from.bytes(), from.pitch, extent);
    bytes_in_use += data.size();
  }
  ~Staging() { bytes_in_use -= data.size(); }
};

bool always_blocks(const CheckedOperand& side, const Context& context) {
  return (context.flags & CU_CTX_SYNC_MEMOPS) || (side.allocation && side.allocation->sync_memops);
}

Stream& stream_of(Queue queue) {
  current_context();
  return resolve(queue.value_or(nullptr));
}

void issue(Stream& stream, std::function<void()> run, bool wait) {
  const OperationPtr operation = submit(stream, {Action::Kind::transfer, std::move(run)});
  if (operation && wait) wait_for(operation, *stream.context);
}

}  // namespace

void copy(Operand destination, Operand source, Extent extent, Queue queue) {
  Stream& stream = stream_of(queue);
  if (extent.width == 0 || extent.height == 0) return;
  const CheckedOperand to = check_operand(destination, extent, "destination"),
                       from = check_operand(source, extent, "source");
  REQUIRE(!overlap(to, from, extent), INVALID_VALUE, "the source and the destination overlap");
  const bool blocking = queue == blocking_call;
  if (blocking && stream.capture) synchronize(stream);  // refused

  const bool forced = blocking && (always_blocks(to, *stream.context) || always_blocks(from, *stream.context));
  if (from.pageable() && !to.on_host() && !stream.capture) {
    // Even the blocking form promises only that the source was read, not that the data has arrived.
    if (blocking) wait_for(submit(stream, {}), *stream.context);
    const auto staged = std::make_shared<Staging>(from, extent);
    const bool wait = forced || Staging::bytes_in_use > staging_capacity || !is_device_address(to.address);
    return issue(
        stream, [=] { copy_rows(to.bytes(), to.pitch, staged->data.data(), extent.width, extent); }, wait);
  }
  const bool host_involved = !is_device_address(to.address) || !is_device_address(from.address);
  const bool wait = forced || (blocking && host_involved) || (to.on_host() && from.on_host());
  issue(
      stream, [=] { copy_rows(to.bytes(), to.pitch, from.bytes(), from.pitch, extent); }, wait);
}

void fill(Operand destination, std::uint32_t value, std::size_t value_bytes, Extent extent, Queue queue) {
  Stream& stream = stream_of(queue);
  if (extent.width == 0 || extent.height == 0) return;
  REQUIRE((destination.address | destination.pitch) % value_bytes == 0, INVALID_VALUE,
          "the destination or its pitch is not aligned to %zu bytes", value_bytes);
  const CheckedOperand to = check_operand(destination, extent, "destination");
  const auto run = [=] {
    std::byte* first = to.bytes();
    std::memcpy(first, &value, value_bytes);
    for (std::size_t done = value_bytes; done < extent.width; done *= 2)
      std::memcpy(first + done, first, std::min(done, extent.width - done));
    copy_rows(first + to.pitch, to.pitch, first, 0, {extent.width, extent.height - 1});
  };
  issue(stream, run, queue == blocking_call && (!is_device_address(to.address) || always_blocks(to, *stream.context)));
}

}  // namespace simgpu::driver
