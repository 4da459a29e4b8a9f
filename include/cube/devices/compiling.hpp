// Compiles kernels without launching them, for `compile` and `precompile`.
#pragma once

#include <cube/devices/backend_entry.hpp>
#include <cube/ir/printer.hpp>
#include <cube/runtime/specialization/precompiler.hpp>
#include <memory>
#include <utility>

#ifndef CUBE_NO_CUDA
#include <cube/devices/cuda/build.hpp>
#endif
#if !defined(CUBE_NO_CUDA) || !defined(CUBE_NO_CPU)
#include <cube/passes/pipeline.hpp>
#endif

namespace cube::detail {

#ifdef CUBE_NO_CUDA

[[noreturn]] inline void throw_no_gpu_compiler() {
  fail<DeviceError>({"cannot compile for a GPU: this program was built with CUBE_NO_CUDA. Build it without"});
}

inline void compile_into_cache(const ir::Function& /*traced*/) { throw_no_gpu_compiler(); }

inline Artifacts compile_for_cuda(const ir::Function& /*traced*/) { throw_no_gpu_compiler(); }

#else

/// Throws unless NVRTC can compile for exactly the signature's target.
inline const cuda::Nvrtc& nvrtc_for(const ir::Signature& signature) {
  if (signature.target.architecture() == 0) {
    fail<Unsupported>({message_prefix(signature.name, signature.location),
                       "this compiles for an NVIDIA GPU, and the target is that of ", target_name(signature.target),
                       ". Pass Target::cuda(90) or another"});
  }
  const cuda::Nvrtc& nvrtc = cuda::Nvrtc::get();
  const int wanted = signature.target.architecture();
  if (const int nearest = nvrtc.nearest_architecture(wanted); nearest != wanted) {
    fail<Unsupported>({message_prefix(signature.name, signature.location), "NVRTC ", nvrtc.version(),
                       " does not know sm_", wanted, ". The nearest below it is sm_", nearest});
  }
  return nvrtc;
}

inline void compile_into_cache(const ir::Function& traced) {
  const cuda::Build cached(traced, nvrtc_for(traced.signature), cuda::wants_cubin());
}

inline Artifacts compile_for_cuda(const ir::Function& traced) {
  cuda::Build build(traced, nvrtc_for(traced.signature), true);
  return {to_text(build.lowered),        std::move(build.source.text), std::move(build.images.ptx),
          std::move(build.images.cubin), build.images.registers,       build.images.spilled_bytes};
}

#endif

CUBE_DETAIL_API Artifacts api::compile(const Call& call, const Target& target) {
  const SelectedSpecialization selected = specialize({call, plan_launch(call, target), target, nullptr, true});
  return (is_vulkan(target) ? vulkan_entry.compile : compile_for_cuda)(*selected.specialization.traced);
}

CUBE_DETAIL_API void api::precompile(DeviceCore& device, const Target* target,
                                     FunctionRef<void(const StreamHandle&)> body) {
  const auto precompiler = std::make_shared<Precompiler>(device, target);
  precompiler->run(precompiler, body, [&](Specialization& specialization) {
    if (target == nullptr) {
      load(device, specialization);
    } else {
      compile_into_cache(*specialization.traced);
    }
  });
}

CUBE_DETAIL_API ir::Function api::lower_until_narrow([[maybe_unused]] const ir::Function& traced,
                                                     [[maybe_unused]] ir::narrowing::Precondition& precondition) {
#if !defined(CUBE_NO_CUDA) || !defined(CUBE_NO_CPU)
  return ir::lower_until_narrow(traced, precondition);
#else
  throw_no_gpu_compiler();  // The only device interprets, so this is reached only by `precompile` for a named target.
#endif
}

}  // namespace cube::detail
