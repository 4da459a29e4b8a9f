// A specialization that is loaded on a GPU.
#pragma once

#include <cube/core/seq.hpp>
#include <cube/devices/cuda/build.hpp>
#include <cube/devices/cuda/context.hpp>
#include <cube/runtime/backend.hpp>
#include <string>

#if CUBE_DETAIL_HAS_CUDA

namespace cube::detail::cuda {

class CudaProgram final : public Program {
 public:
  CudaProgram(Context& context, Build build)
      : signature(std::move(build.lowered.signature)),
        info_layout(std::move(build.lowered.info_layout)),
        sites(std::move(build.source.sites)),
        dynamic_shared_bytes(build.source.dynamic_shared_bytes),
        module_{context} {
    const Driver& driver = context.driver;
    std::string log;
    const CUresult result =
        context.load_module(build.images.cubin.empty() ? build.images.ptx : build.images.cubin, module_.handle, log);
    if (result == CUDA_ERROR_INVALID_PTX) {
      fail<CompileError>({prefix(),
                          "the driver could not compile its PTX. Look at its inline assembly first; CUBE_DUMP=folder "
                          "saves the PTX. The log:\n",
                          log});
    }
    if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION) {
      fail<DeviceError>({prefix(), "NVRTC is newer than the driver, which supports CUDA ", driver.version(),
                         " and cannot read its PTX. Update the driver, or use the NVRTC of that version"});
    }
    driver.check(result, "loading a kernel");

    const CurrentContext current = context.enter();
    driver.check(driver.cuModuleGetFunction(&function, module_.handle, build.source.entry.c_str()),
                 "finding a kernel in its module");
    if (dynamic_shared_bytes != 0) {
      driver.check(driver.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                             static_cast<int>(dynamic_shared_bytes)),
                   "asking for shared memory");
    }
  }

  std::string prefix() const { return message_prefix(signature.name, signature.location); }

  const ir::Signature signature;
  const ir::InfoLayout info_layout;
  const Seq<ir::FaultSite> sites;
  const u32 dynamic_shared_bytes;
  CUfunction function = nullptr;

 private:
  struct Module {
    Context& context;
    CUmodule handle = nullptr;
    ~Module() { context.unload_module(handle); }
  };

  Module module_;
};

}  // namespace cube::detail::cuda

#endif
