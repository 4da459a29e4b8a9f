// The cuModule* entry points, and the translation of the executor's faults into error codes.
#include "module.hpp"

#include <algorithm>
#include <cinttypes>

#include "../core/log.hpp"
#include "../streams/capture.hpp"
#include "occupancy.hpp"

namespace simgpu::driver {
namespace {

constexpr int assumed_registers = 32;  // PTX does not say; ptxas decides

auto& modules = never_destroyed<HandleTable<CUmodule, LoadedModule>>();
auto& functions = never_destroyed<HandleTable<CUfunction, Function>>();

Refusal translate(const Fault& fault) {
  switch (fault.kind) {
    case Fault::Kind::invalid_ptx: return {CUDA_ERROR_INVALID_PTX, fault.what()};
    case Fault::Kind::unsupported: return {CUDA_ERROR_NOT_SUPPORTED, format("unsupported by simgpu: %s", fault.what())};
    case Fault::Kind::illegal_address: return {CUDA_ERROR_ILLEGAL_ADDRESS, fault.what()};
    case Fault::Kind::misaligned_address: return {CUDA_ERROR_MISALIGNED_ADDRESS, fault.what()};
    case Fault::Kind::assertion: return {CUDA_ERROR_ASSERT, fault.what()};
    case Fault::Kind::deadlock: return {CUDA_ERROR_LAUNCH_TIMEOUT, fault.what()};
    default: return {CUDA_ERROR_LAUNCH_FAILED, fault.what()};
  }
}

Function make_function(LoadedModule& module, const Entry& entry) {
  const std::size_t parameter_limit = module.image->ptx_version >= 81 ? max_parameter_bytes : 4352;
  REQUIRE(entry.parameter_bytes <= parameter_limit, INVALID_PTX, "%s has %zu bytes of parameters; the limit is %zu",
          entry.name.c_str(), entry.parameter_bytes, parameter_limit);
  // Code for sm_90a alone may declare more than 48 KB.
  const std::size_t shared_limit = module.code->target() == "sm_90a" ? model().opt_in_shared() : default_shared_bytes;
  REQUIRE(entry.static_shared_bytes <= shared_limit, INVALID_PTX,
          "%s has %zu bytes of static shared memory; the limit is %zu", entry.name.c_str(), entry.static_shared_bytes,
          shared_limit);

  const auto counted = module.image->registers.find(entry.name);
  Function function{.module = &module, .entry = &entry, .settings = {.cluster = entry.required_cluster}};
  function.registers = counted == module.image->registers.end() ? assumed_registers : counted->second;
  function.max_threads = std::min(max_threads_per_block, warps_by_registers(function.registers) * threads_per_warp);
  if (entry.max_threads) function.max_threads = std::min(function.max_threads, entry.max_threads);
  function.settings.max_dynamic_shared =
      default_shared_bytes - std::min<std::size_t>(default_shared_bytes, entry.static_shared_bytes);
  return function;
}

void load_in_current_context(CUmodule* out, const void* data) {
  Context& context = current_context();
  deref(out);
  if (config().driver_version < 12030) forbid_unsafe_call();  // later drivers can load during a capture
  *out = load_module(inspect(data), context).handle;
  ++outstanding.modules;
}

LoadedModule& module_of(CUmodule handle) {
  current_context();
  return *modules.at(handle, "module");
}

void invalidate_handles(LoadedModule& module) {
  module.unloaded_at = submission_clock;
  for (const AllocationPtr& variable : module.variables) retire(*variable);
  for (const Function& function : module.functions) functions.erase(function.handle);
}

}  // namespace

LoadedModule::LoadedModule(std::shared_ptr<const Image> source, Context* owner)
    : image(std::move(source)), context(owner) {
  try {
    code = Module::load(image->ptx, *this);
  } catch (const Fault& fault) {
    throw translate(fault);
  }
  for (const Entry& entry : code->entries()) functions.push_back(make_function(*this, entry));
}

LoadedModule::Variables::~Variables() {
  for (const AllocationPtr& variable : *this) unmap(*variable);
}

Region LoadedModule::find(std::uint64_t address) const {
  const Region region = find_mapped(address, context);
  if (region.size == 0) last_miss = address;
  return region;
}

Region LoadedModule::allocate(std::size_t bytes) {
  Device& on = context ? *context->device : device(0);
  variables.push_back(driver::allocate(MemoryKind::variable, std::max<std::size_t>(bytes, 1), on, context));
  const Region& region = variables.back()->region;
  std::fill_n(region.host, region.size, std::byte{0});
  return region;
}

Function& LoadedModule::function(const char* name) {
  const std::string_view wanted = &deref(name);
  for (Function& candidate : functions)
    if (candidate.entry->name == wanted) return candidate;
  refuse(CUDA_ERROR_NOT_FOUND, "no kernel is named %s%s", name,
         functions.empty() ? "" : ("; one that exists is " + functions.front().entry->name).c_str());
}

void LoadedModule::run(const Entry& entry, const Launch& launch) {
  REQUIRE(!unloaded_at || running_operation->time <= *unloaded_at, LAUNCH_FAILED,
          "a graph launched %s after its module was unloaded", entry.name.c_str());
  last_miss = 0;
  try {
    log_launch(entry, launch, config().skip_kernels ? Counters{} : code->run(entry, launch));
  } catch (const Fault& fault) {
    auto [result, why] = translate(fault);
    if (why.find(entry.name) == std::string::npos) why = entry.name + ": " + why;
    if (const std::uint64_t address = last_miss; address && fault.kind == Fault::Kind::illegal_address)
      why += format(" (%#" PRIx64 " is %s)", address, describe_address(address).c_str());
    throw Refusal{result, std::move(why)};
  } catch (const std::exception& error) {
    refuse(CUDA_ERROR_UNKNOWN, "a bug in simgpu, while running %s: %s", entry.name.c_str(), error.what());
  }
}

LoadedModule& load_module(std::shared_ptr<const Image> image, Context& context) {
  const auto module = std::make_shared<LoadedModule>(std::move(image), &context);
  module->handle = modules.add(module);
  for (Function& function : module->functions) function.handle = functions.add({module, &function});
  return *module;
}

void unload_module(LoadedModule& module) {
  invalidate_handles(module);
  modules.erase(module.handle);
}

void reclaim_modules(Context& context) {
  modules.erase_if([&](LoadedModule& module) {
    if (module.context == &context) invalidate_handles(module);
    return module.context == &context;
  });
}

void get_global(const LoadedModule& module, const char* name, CUdeviceptr* address, std::size_t* bytes) {
  REQUIRE(address || bytes, INVALID_VALUE, "both outputs are null");
  const Region region = module.code->variable(&deref(name));
  REQUIRE(region.size, NOT_FOUND, "no variable is named %s", name);
  set_optional(address, region.base);
  set_optional(bytes, region.size);
}

Function* find_function(CUfunction handle) { return functions.find(handle); }

}  // namespace simgpu::driver

using namespace simgpu::driver;

CUresult cuModuleLoad(CUmodule* out, const char* path) {
  return call(__func__, [&] { load_in_current_context(out, read_file(path).c_str()); });
}

CUresult cuModuleLoadData(CUmodule* out, const void* image) {
  return call(__func__, [&] { load_in_current_context(out, image); });
}

CUresult cuModuleLoadDataEx(CUmodule* out, const void* image, unsigned count, CUjit_option* options, void** values) {
  return call(__func__,
              [&] { with_jit_options(count, options, values, [&] { load_in_current_context(out, image); }); });
}

CUresult cuModuleUnload(CUmodule handle) {
  return call(__func__, [&] {
    LoadedModule& module = module_of(handle);
    REQUIRE(!module.from_library, NOT_PERMITTED, "the module belongs to a library");
    REQUIRE(module.context == &current_context(), INVALID_CONTEXT, "the module's context is not the current one");
    forbid_unsafe_call();
    unload_module(module);
    --outstanding.modules;
  });
}

CUresult cuModuleGetFunction(CUfunction* out, CUmodule handle, const char* name) {
  return call(__func__, [&] { deref(out) = module_of(handle).function(name).handle; });
}

CUresult cuModuleGetGlobal_v2(CUdeviceptr* address, size_t* bytes, CUmodule handle, const char* name) {
  return call(__func__, [&] { get_global(module_of(handle), name, address, bytes); });
}

CUresult cuModuleGetLoadingMode(CUmoduleLoadingMode* mode) {
  return call(__func__, [&] { deref(mode) = CU_MODULE_EAGER_LOADING; });
}
