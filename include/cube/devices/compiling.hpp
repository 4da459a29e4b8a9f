// Compiles kernels apart from a launch: to look at them, or to have them ready.
#pragma once

#include <cube/devices/cuda/backend.hpp>
#include <cube/devices/cuda/build.hpp>
#include <cube/ir/printer.hpp>
#include <cube/runtime/specialization/precompiler.hpp>

namespace cube::detail {

inline const cuda::Nvrtc& nvrtc_for(const ir::Signature& signature) {
  if (signature.is_for_processor()) {
    fail<Unsupported>(
        {message_prefix(signature.name, signature.location),
         "this compiles for a GPU, and the target is the cpu device's. Pass Target::cuda(90) or another"});
  }
  const cuda::Nvrtc& nvrtc = cuda::Nvrtc::get();
  const int wanted = signature.target.architecture();
  if (const int nearest = nvrtc.nearest_architecture(wanted); nearest != wanted) {
    fail<Unsupported>({message_prefix(signature.name, signature.location), "NVRTC ", nvrtc.version(),
                       " does not know sm_", wanted, ". The nearest below it is sm_", nearest});
  }
  return nvrtc;
}

CUBE_DETAIL_SEAM Artifacts seam::compile(const Call& call, const Target& target) {
  const Selected selected = specialize({call, plan_launch(call), target, nullptr, true});
  const ir::Function& traced = *selected.specialization.traced;
  cuda::Build build(traced, nvrtc_for(traced.signature), true);
  return {to_text(build.lowered),        std::move(build.source.text), std::move(build.images.ptx),
          std::move(build.images.cubin), build.images.registers,       build.images.spilled_bytes};
}

CUBE_DETAIL_SEAM void seam::precompile(DeviceCore& device, const Target* target,
                                       FunctionRef<void(const StreamHandle&)> body) {
  const auto rehearsal = std::make_shared<Rehearsal>(device, target);
  rehearsal->run(rehearsal, body, [&](Specialization& specialization) {
    if (target == nullptr) {
      load(device, specialization);
    } else {
      const cuda::Build cached(*specialization.traced, nvrtc_for(specialization.traced->signature),
                               cuda::wants_cubin());
    }
  });
}

}  // namespace cube::detail
