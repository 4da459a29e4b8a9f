// Loaded modules and their functions.
#pragma once

#include <atomic>
#include <bitset>

#include "../memory/memory.hpp"
#include "image.hpp"

namespace simgpu::driver {

struct LoadedModule;

// What cuFuncSetAttribute can change.
struct FunctionSettings {
  std::size_t max_dynamic_shared = 0;
  int carveout = -1, cluster_policy = 0;
  std::array<std::uint32_t, 3> cluster{};
  bool large_clusters = false;
};

struct Function {
  CUfunction handle = nullptr;
  LoadedModule* module = nullptr;
  const Entry* entry = nullptr;
  int registers = 0;
  unsigned max_threads = 0;  // by registers and launch bounds
  FunctionSettings settings;
  std::bitset<32> set_directly{};  // attributes that cuKernelSetAttribute no longer affects
};

// It also gives the executor its access to memory. Queued launches keep it alive past its unloading.
struct LoadedModule final : GlobalMemory, std::enable_shared_from_this<LoadedModule> {
  LoadedModule(std::shared_ptr<const Image> source, Context* owner);

  Region find(std::uint64_t address) const override;
  Region allocate(std::size_t bytes) override;

  Function& function(const char* name);
  void run(const Entry& entry, const Launch& launch);  // a Fault becomes a Refusal

  struct Variables : std::vector<AllocationPtr> {
    ~Variables();
  };

  std::shared_ptr<const Image> image;
  Context* context;  // null for the copy that a library keeps to answer questions
  CUmodule handle = nullptr;
  bool from_library = false;
  std::optional<std::uint64_t> unloaded_at;  // on the submission clock
  Variables variables;
  std::unique_ptr<Module> code;
  std::vector<Function> functions;
  mutable std::atomic<std::uint64_t> last_miss = 0;
};

LoadedModule& load_module(std::shared_ptr<const Image> image, Context& context);
void unload_module(LoadedModule& module);
void get_global(const LoadedModule& module, const char* name, CUdeviceptr* address, std::size_t* bytes);

// Null if the handle is not of that type. A CUkernel stands for its function in the given context.
Function* find_function(CUfunction handle);
Function* find_kernel(CUfunction handle, Context& context);

int get_attribute(const Function& function, CUfunction_attribute attribute);
void set_attribute(Function& function, CUfunction_attribute attribute, int value);
void get_parameter(const Function& function, std::size_t index, std::size_t* offset, std::size_t* size);

}  // namespace simgpu::driver
