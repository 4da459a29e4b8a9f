// A compiled kernel that is loaded on a GPU as a CUDA module.
#pragma once

#include <cube/devices/cuda/build.hpp>
#include <cube/devices/cuda/context.hpp>
#include <cube/runtime/launch/program.hpp>
#include <string>
#include <vector>

#if CUBE_DETAIL_HAS_CUDA

namespace cube::detail::cuda {

class CudaProgram final : public Program {
 public:
  CudaProgram(Context& context, const Build& build, bool is_foreign)
      : Program(build.lowered.signature),
        info_layout(build.lowered.info_layout),

        tile_sources(build.lowered.signature.tile_sources),
        dynamic_shared_bytes(build.source.dynamic_shared_bytes),
        is_foreign(is_foreign),
        plane_dim_(build.lowered.plane_dim()),
        spilled_bytes_(build.images.spilled_bytes),
        module_{context} {
    uploaded_bytes = info_layout.through_pointer ? info_layout.bytes : 0;
    fault_sites = build.source.sites;
    can_report = info_layout.has_report_header;

    const Context::Current current(context);
    load(build.images.cubin.empty() ? build.images.ptx : build.images.cubin);
    context.check_allocation(context.driver.cuModuleGetFunction(&function, module_.handle, build.source.entry.c_str()),
                             "finding a kernel in its module");
    if (dynamic_shared_bytes == 0) return;
    const CUresult result = context.driver.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                                              static_cast<int>(dynamic_shared_bytes));
    if (result == CUDA_ERROR_INVALID_VALUE) {
      fail<LaunchError>({prefix(), "it asks for ", dynamic_shared_bytes, " bytes of dynamic shared memory beside ",
                         attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES), " of static, and a cube can have ",
                         build.lowered.signature.target.max_shared_bytes(), " in all. Ask for less"});
    }
    context.check(result, "asking for shared memory");
  }

  void describe(KernelStats& stats) const override {
    const Context& context = module_.context;
    const Context::Current current(context);
    const auto units = static_cast<int>(volume(stats.units));
    int cubes = 0;
    context.check(
        context.driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(&cubes, function, units, dynamic_shared_bytes),
        "computing the occupancy");
    stats.registers = attribute(CU_FUNC_ATTRIBUTE_NUM_REGS);
    stats.spilled_bytes = spilled_bytes_;
    stats.local_bytes = attribute(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES);
    stats.shared_bytes = attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES) + static_cast<int>(dynamic_shared_bytes);
    stats.occupancy = static_cast<f64>(static_cast<u64>(cubes) * round_up(volume(stats.units), plane_dim_)) /
                      context.attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
  }

  /// Throws the error for a launch that has failed with `result`. The context must be current.
  [[gnu::cold]] void check_launch(CUresult result, const Dim3& units) const {
    if (result == CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES || (result == CUDA_ERROR_INVALID_VALUE && is_foreign)) {
      if (const int limit = attribute(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
          volume(units) > static_cast<u64>(limit)) {
        fail<LaunchError>({prefix(), "a cube has ", volume(units), " units, but its ",
                           attribute(CU_FUNC_ATTRIBUTE_NUM_REGS), " registers for each and its launch bounds allow ",
                           limit, ". Use smaller cubes"});
      }
    }
    module_.context.check_allocation(result, text({"launching ", quote(name)}).c_str());
  }

  const ir::InfoLayout info_layout;

  const std::vector<ir::TileSource> tile_sources;
  const u32 dynamic_shared_bytes;
  const bool is_foreign;  ///< It is the user's own CUDA C++, which takes each scalar as a separate parameter.
  CUfunction function = nullptr;

 private:
  struct Module {
    Context& context;
    CUmodule handle = nullptr;
    ~Module() {
      if (handle != nullptr) context.dispose(handle);
    }
  };

  void load(const std::string& image) {
    Context& context = module_.context;
    std::string log(8192, '\0');
    CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void* values[] = {log.data(), host_pointer(log.size() - 1)};
    CUmodule loaded = nullptr;
    const CUresult result = context.driver.cuModuleLoadDataEx(&loaded, image.c_str(), 2, options, values);
    if (result == CUDA_ERROR_INVALID_PTX) {
      fail<CompileError>({prefix(),
                          "the driver could not compile its PTX. Look at its inline assembly first; CUBE_DUMP=folder "
                          "saves the PTX. The log:\n",
                          log.c_str()});
    }
    if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION) {
      fail<DeviceError>({prefix(), "NVRTC is newer than the driver, which supports CUDA ", context.driver.version(),
                         " and cannot read its PTX. Update the driver, or use the NVRTC of that version"});
    }
    context.check_allocation(result, text({"loading ", quote(name)}).c_str());
    module_.handle = static_cast<CUmodule>(context.own(Context::Kind::module, loaded));
  }

  int attribute(CUfunction_attribute which) const {
    int value = 0;
    module_.context.check(module_.context.driver.cuFuncGetAttribute(&value, which, function), "describing a kernel");
    return value;
  }

  const u32 plane_dim_;
  const int spilled_bytes_;
  Module module_;
};

}  // namespace cube::detail::cuda

#endif
