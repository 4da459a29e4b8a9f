// The whole way from a finished trace to code for a GPU.
#pragma once

#include <cube/codegen/cuda/emit.hpp>
#include <cube/devices/cuda/foreign_source.hpp>
#include <cube/devices/cuda/nvrtc.hpp>
#include <cube/devices/cuda/register_split.hpp>
#include <cube/devices/dump.hpp>
#include <cube/devices/large_kernels.hpp>
#include <cube/passes/pipeline.hpp>

namespace cube::detail::cuda {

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
  const CompileNotice notice{lowered};  ///< It lasts while a driver compiles the PTX.
};

}  // namespace cube::detail::cuda
