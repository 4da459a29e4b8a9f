// CUBE_DUMP for the `check` device, which generates no code: saves what the GPU that it imitates would get.
#pragma once

#include <cube/devices/dump.hpp>

#ifndef CUBE_NO_CUDA
#include <cube/codegen/cuda/emit.hpp>
#include <cube/devices/cuda/nvrtc.hpp>
#include <cube/devices/large_kernels.hpp>
#include <cube/passes/pipeline.hpp>
#endif

namespace cube::detail {

#ifdef CUBE_NO_CUDA

/// This build has neither the GPU's passes nor its code generator, so there is only the trace to save.
inline void dump_interpreted(const ir::Function& traced) { const Dump only_ir(traced, {}); }

#else

/// A kernel that uses AMX is left out, since no GPU has that. There is no source for a GPU that is not NVIDIA's.
inline void dump_interpreted(const ir::Function& traced) {
  if (Dump::folder().empty() || contains(traced, ir::Op::amx_multiply)) return;
  const ir::Function lowered = ir::lower(traced);
  if (traced.signature.target.architecture() == 0) {
    const Dump only_ir(lowered, {});
    return;
  }
  const codegen::cuda::Source source = codegen::cuda::emit(lowered);
  const Dump dump(lowered, source.text);
  if (ir::CompileCost::of(lowered).weight() > max_compile_weight(lowered.signature)) return;
  const CompileNotice notice(lowered);
  try {
    dump.save(".ptx", cuda::Nvrtc::get().find_or_compile(source, lowered.signature, false).ptx);
  } catch (const DeviceError& error) {
    print_message({"CUBE_DUMP leaves out the PTX of ", quote(traced.signature.name), ": ", error.what()});
  }
}

#endif

}  // namespace cube::detail
