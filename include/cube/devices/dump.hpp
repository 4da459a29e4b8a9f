// CUBE_DUMP: saves the stages of each specialization in a folder.
#pragma once

#include <cube/devices/cuda/nvrtc.hpp>
#include <cube/devices/large_kernels.hpp>
#include <cube/ir/printer.hpp>
#include <cube/passes/pipeline.hpp>
#include <cube/runtime/cache/files.hpp>
#include <cube/runtime/environment.hpp>
#include <string>

namespace cube::detail {

/// It does nothing unless the variable is set. A file that cannot be written is told on stderr, and the launch goes on.
class Dump {
 public:
  static std::string folder() { return environment_folder("CUBE_DUMP"); }

  /// Saves the IR and the source, if there is one, before a compiler has had a chance to refuse it.
  Dump(const ir::Function& lowered, const std::string& source) : stem_(folder()) {
    if (stem_.empty()) return;
    make_folders(stem_, 0777);
    const ir::Signature& signature = lowered.signature;
    const std::string listing = to_text(lowered);
    append(stem_, {"/", identifier(signature.name), "-", label(signature.target), "-",
                   hex_text(ir::hash_text(source.empty() ? listing : source) >> 16, 12)});
    save(".ir", listing);
    if (!source.empty()) save(signature.is_for_processor() ? ".cpp" : ".cu", source);
  }

  void save(const char* extension, const std::string& contents) const {
    if (stem_.empty()) return;
    const std::string path = stem_ + extension;
    if (const int error = write_file(path, contents)) {
      tell_user({"CUBE_DUMP cannot write ", quote(path), ": ", error_text(error)});
    }
  }

 private:
  static std::string label(const Target& target) {
    if (target.architecture() != 0) return text({"sm_", target.architecture()});
    return target.simd_bytes() != 0 ? "cpu" : text({"plane_", target.plane_dim()});
  }

  std::string stem_;
};

/// For a device that generates no code: dumps what the GPU that it stands in for would get. No GPU has AMX.
/// A device that stands in for no GPU of NVIDIA's has only its IR to show.
inline void dump_for_inspection(const ir::Function& traced) {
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
    tell_user({"CUBE_DUMP leaves out the PTX of ", quote(traced.signature.name), ": ", error.what()});
  }
}

}  // namespace cube::detail
