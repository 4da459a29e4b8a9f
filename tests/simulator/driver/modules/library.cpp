// Libraries and kernels: modules and functions that belong to no context and are loaded into each on first use.
#include "../core/log.hpp"
#include "module.hpp"

namespace simgpu::driver {
namespace {

struct Library;

struct Kernel {
  CUkernel handle = nullptr;
  Library* library = nullptr;
  std::size_t index = 0;
  std::map<const Device*, std::map<CUfunction_attribute, int>> attributes;
};

struct Library {
  std::unique_ptr<LoadedModule> prototype;
  std::map<const Context*, LoadedModule*> instances;
  std::vector<Kernel> kernels;
};

auto& libraries = never_destroyed<HandleTable<CUlibrary, Library>>();
auto& kernels = never_destroyed<HandleTable<CUkernel, Kernel>>();

Library& library_of(CUlibrary handle) { return *libraries.at(handle, "library"); }
Kernel& kernel_of(CUkernel handle) { return *kernels.at(handle, "kernel"); }
const Function& prototype(const Kernel& kernel) { return kernel.library->prototype->functions[kernel.index]; }

Function& configure(Function& function, Kernel& kernel, const Device& on) {
  for (const auto& [attribute, value] : kernel.attributes[&on]) set_attribute(function, attribute, value);
  return function;
}

LoadedModule& instance(Library& library, Context& context) {
  if (const auto found = library.instances.find(&context); found != library.instances.end()) return *found->second;
  LoadedModule& module = load_module(library.prototype->image, context);
  module.from_library = true;
  for (Kernel& kernel : library.kernels) configure(module.functions[kernel.index], kernel, *context.device);
  return *(library.instances[&context] = &module);
}

CUlibrary load_library(const void* data) {
  const auto library = std::make_shared<Library>();
  library->prototype = std::make_unique<LoadedModule>(inspect(data), nullptr);
  library->kernels.resize(library->prototype->functions.size());
  for (std::size_t index = 0; Kernel & kernel : library->kernels)
    kernel = {kernels.add({library, &kernel}), library.get(), index++, {}};
  ++outstanding.modules;
  return libraries.add(library);
}

}  // namespace

Function* find_kernel(CUfunction handle, Context& context) {
  Kernel* kernel = kernels.find(reinterpret_cast<CUkernel>(handle));
  return kernel ? &instance(*kernel->library, context).functions[kernel->index] : nullptr;
}

void reclaim_libraries(Context& context) {
  libraries.for_each([&](Library& library) { library.instances.erase(&context); });
}

}  // namespace simgpu::driver

using namespace simgpu::driver;

CUresult cuLibraryLoadData(CUlibrary* out, const void* code, CUjit_option* options, void** values, unsigned count,
                           CUlibraryOption*, void**, unsigned) {
  return call(__func__, [&] {
    deref(out);
    with_jit_options(count, options, values, [&] { *out = load_library(code); });
  });
}

CUresult cuLibraryLoadFromFile(CUlibrary* out, const char* path, CUjit_option* options, void** values, unsigned count,
                               CUlibraryOption*, void**, unsigned) {
  return call(__func__, [&] {
    deref(out);
    with_jit_options(count, options, values, [&] { *out = load_library(read_file(path).c_str()); });
  });
}

CUresult cuLibraryUnload(CUlibrary handle) {
  return call(__func__, [&] {
    const Library& library = library_of(handle);
    for (const auto& [context, module] : library.instances) unload_module(*module);
    for (const Kernel& kernel : library.kernels) kernels.erase(kernel.handle);
    libraries.erase(handle);
    --outstanding.modules;
  });
}

CUresult cuLibraryGetKernel(CUkernel* out, CUlibrary handle, const char* name) {
  return call(__func__, [&] {
    const Library& library = library_of(handle);
    deref(out) = library.kernels[&library.prototype->function(name) - library.prototype->functions.data()].handle;
  });
}

CUresult cuLibraryGetModule(CUmodule* out, CUlibrary handle) {
  return call(__func__, [&] { deref(out) = instance(library_of(handle), current_context()).handle; });
}

CUresult cuLibraryGetGlobal(CUdeviceptr* address, size_t* bytes, CUlibrary handle, const char* name) {
  return call(__func__, [&] { get_global(instance(library_of(handle), current_context()), name, address, bytes); });
}

CUresult cuKernelGetFunction(CUfunction* out, CUkernel handle) {
  return call(__func__, [&] {
    const Kernel& kernel = kernel_of(handle);
    deref(out) = instance(*kernel.library, current_context()).functions[kernel.index].handle;
  });
}

CUresult cuKernelGetAttribute(int* value, CUfunction_attribute attribute, CUkernel handle, CUdevice ordinal) {
  return call(__func__, [&] {
    Function scratch = prototype(kernel_of(handle));
    deref(value) = get_attribute(configure(scratch, kernel_of(handle), device(ordinal)), attribute);
  });
}

CUresult cuKernelSetAttribute(CUfunction_attribute attribute, int value, CUkernel handle, CUdevice ordinal) {
  return call(__func__, [&] {
    Kernel& kernel = kernel_of(handle);
    Function scratch = prototype(kernel);
    set_attribute(scratch, attribute, value);
    kernel.attributes[&device(ordinal)][attribute] = value;
    for (const auto& [context, module] : kernel.library->instances) {
      Function& function = module->functions[kernel.index];
      if (context->device->ordinal == ordinal && !function.set_directly.test(attribute))
        set_attribute(function, attribute, value);
    }
  });
}

CUresult cuKernelGetName(const char** name, CUkernel handle) {
  return call(__func__, [&] { deref(name) = prototype(kernel_of(handle)).entry->name.c_str(); });
}

CUresult cuKernelGetParamInfo(CUkernel handle, size_t index, size_t* offset, size_t* size) {
  return call(__func__, [&] { get_parameter(prototype(kernel_of(handle)), index, offset, size); });
}
