// Loads and runs kernels through simgpu::Module, without the driver.
#pragma once

#include <algorithm>
#include <cstring>
#include <deque>

#include "../../machine.hpp"
#include "../harness.hpp"

namespace test {

using u32 = std::uint32_t;
using u64 = std::uint64_t;
using Kind = simgpu::Fault::Kind;

// Checks that `action` throws a Fault of this kind whose message contains `text`.
template <class F>
void check_fault(Kind kind, const std::string& text, F action) {
  try {
    action();
  } catch (const simgpu::Fault& fault) {
    if (fault.kind == kind && std::strstr(fault.what(), text.c_str())) return;
    FAIL("expected a fault of another kind, or one with '" + text + "': " + fault.what());
  }
  FAIL("no fault with '" + text + "'");
}

template <class T>
struct Buffer {
  u64 address;  // first, so that a Buffer can be passed as a kernel's pointer parameter
  T* host;
  T& operator[](std::size_t i) const { return host[i]; }
};

class Memory : public simgpu::GlobalMemory {
 public:
  simgpu::Region find(u64 address) const override {
    const u64 slot = (address - base_address) / spacing;
    return slot < regions_.size() && address - regions_[slot].base < regions_[slot].size ? regions_[slot]
                                                                                         : simgpu::Region{};
  }
  simgpu::Region allocate(std::size_t bytes) override {
    regions_.push_back({base_address + regions_.size() * spacing, bytes, storage_.emplace_back(bytes).data()});
    return regions_.back();
  }

 private:
  static constexpr u64 base_address = u64{1} << 46, spacing = u64{1} << 30;
  std::vector<simgpu::Region> regions_;
  std::deque<std::vector<std::byte>> storage_;
};

inline Memory memory;

// Zero-filled.
template <class T>
Buffer<T> buffer(std::size_t count) {
  const simgpu::Region region = memory.allocate(count * sizeof(T));
  return {region.base, reinterpret_cast<T*>(region.host)};
}

class Kernels {
 public:
  explicit Kernels(const std::string& ptx) : module_(simgpu::Module::load(ptx, memory)) {}

  template <class... Arguments>
  simgpu::Counters run(std::string_view name, u32 blocks, u32 threads, const Arguments&... arguments) const {
    for (const simgpu::Entry& entry : module_->entries()) {
      if (entry.name != name) continue;
      std::vector<std::byte> bytes(entry.parameter_bytes);
      const std::vector<std::span<const std::byte>> values{std::as_bytes(std::span(&arguments, 1))...};
      for (std::size_t i = 0; i < values.size(); ++i) {
        const simgpu::Parameter& parameter = entry.parameters.at(i);
        std::memcpy(&bytes[parameter.offset], values[i].data(), std::min(parameter.size, values[i].size()));
      }
      simgpu::Launch launch{.grid = {blocks, 1, 1}, .block = {threads, 1, 1}, .parameters = bytes};
      if (entry.required_cluster[0] != 0) launch.cluster = entry.required_cluster;
      return module_->run(entry, launch);
    }
    throw std::runtime_error("no kernel " + std::string(name));
  }

 private:
  std::unique_ptr<simgpu::Module> module_;
};

inline Kernels compile_kernels(const char* source, std::vector<const char*> options = {}) {
  options.push_back("-std=c++20");
  return Kernels(compile(source, "compute_90a", std::move(options)));
}

// A kernel `k` with this body. Its parameter is in %out, and the thread's index in %t.
inline Kernels assemble(const std::string& body) {
  return Kernels(
      ".version 9.0\n.target sm_90a\n.address_size 64\n.visible .entry k(.param .u64 out) {\n"
      ".reg .pred p, q; .reg .b16 h, g; .reg .b32 r, s, %t; .reg .b64 x, y, %out;"
      "ld.param.u64 %out, [out]; mov.u32 %t, %tid.x;\n" +
      body + "\n}\n");
}

inline void set_seed(int seed) { setenv("SIMGPU_SEED", std::to_string(seed).c_str(), 1); }

}  // namespace test
