// The whole way from a finished trace to code for a GPU.
#pragma once

#include <cube/codegen/cuda/emit.hpp>
#include <cube/devices/cuda/nvrtc.hpp>
#include <cube/devices/dump.hpp>
#include <cube/passes/pipeline.hpp>

namespace cube::detail::cuda {

struct Build {
  Build(const ir::Function& traced, const Nvrtc& nvrtc, bool wants_cubin)
      : lowered(ir::lower(traced)), source(codegen::cuda::emit(lowered)) {
    const Dump dump(lowered, source);
    images = nvrtc.compile(source, lowered.signature, wants_cubin);
    dump.save(".ptx", images.ptx);
  }

  ir::Function lowered;
  codegen::cuda::Source source;
  Images images;
};

}  // namespace cube::detail::cuda
