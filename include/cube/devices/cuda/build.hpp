// Compiles a finished trace for a GPU: runs the passes, generates CUDA C++ and calls NVRTC.
#pragma once

#include <cube/codegen/cuda/emit.hpp>
#include <cube/devices/cuda/foreign_source.hpp>
#include <cube/devices/cuda/nvrtc.hpp>
#include <cube/devices/cuda/register_split.hpp>
#include <cube/devices/dump.hpp>
#include <cube/devices/large_kernels.hpp>
#include <cube/passes/pipeline.hpp>

namespace cube::detail::cuda {

/// Whether launches load a cubin, as they do unless CUBE_CUDA_IMAGE asks for PTX.
inline bool wants_cubin() { return !environment_chooses("CUBE_CUDA_IMAGE", "ptx", "cubin"); }

/// The stages of one compilation.
struct Build {
  Build(const ir::Function& traced, const Nvrtc& nvrtc, bool wants_cubin)
      : lowered(traced.signature.source != nullptr ? lower_foreign(traced.signature) : ir::lower(traced)),
        source(traced.signature.source != nullptr ? emit_foreign(traced.signature) : codegen::cuda::emit(lowered)) {
    const Dump dump(lowered, source.text);
    refuse_if_too_large(lowered);
    images = nvrtc.find_or_compile(source, traced.signature, wants_cubin);
    source.entry = images.entry;
    dump.save(".ptx", images.ptx);
    if (contains(lowered, ir::Op::set_registers))
      check_register_split(lowered, images.registers > 0 ? round_up(images.registers, 8) : initial_registers(lowered));
  }

  ir::Function lowered;
  codegen::cuda::Source source;
  Images images;
  const CompileNotice notice{lowered};  ///< A member, so that it also covers the driver's compilation of PTX.
};

}  // namespace cube::detail::cuda
