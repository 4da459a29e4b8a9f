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

  /// Saves the IR and the source, before a compiler has had a chance to refuse it.
  Dump(const ir::Function& lowered, const std::string& source) : stem_(folder()) {
    if (stem_.empty()) return;
    make_folders(stem_, 0777);
    const ir::Signature& signature = lowered.signature;
    append(stem_, {"/", identifier(signature.name),
                   signature.is_for_processor() ? "-cpu" : text({"-sm_", signature.target.architecture()}), "-",
                   hex_text(ir::hash_text(source) >> 16, 12)});
    save(".ir", to_text(lowered));
    save(signature.is_for_processor() ? ".cpp" : ".cu", source);
  }

  void save(const char* extension, const std::string& contents) const {
    if (stem_.empty()) return;
    const std::string path = stem_ + extension;
    if (const int error = write_file(path, contents)) {
      tell_user({"CUBE_DUMP cannot write ", quote(path), ": ", error_text(error)});
    }
  }

 private:
  std::string stem_;
};

/// For a device that generates no code: dumps what the GPU that it stands in for would get. No GPU has AMX.
inline void dump_for_inspection(const ir::Function& traced) {
  if (Dump::folder().empty() || contains(traced, ir::Op::amx_multiply)) return;
  const ir::Function lowered = ir::lower(traced);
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
