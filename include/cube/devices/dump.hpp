// CUBE_DUMP: saves the stages of each specialization in a folder.
#pragma once

#include <cube/ir/hash_table.hpp>
#include <cube/ir/printer.hpp>
#include <cube/runtime/cache/files.hpp>
#include <cube/runtime/environment.hpp>
#include <string>

namespace cube::detail {

/// It does nothing unless the variable is set. A failure to write is printed on stderr, and never thrown.
class Dump {
 public:
  static std::string folder() { return environment_folder("CUBE_DUMP"); }

  /// Saves the IR and the source, if there is one, so that both are there even if the compiler then fails.
  Dump(const ir::Function& lowered, const std::string& source) : stem_(folder()) {
    if (stem_.empty()) return;
    create_folders(stem_, 0777);
    const ir::Signature& signature = lowered.signature;
    const std::string listing = to_text(lowered);
    append(stem_, {"/", identifier(signature.name), "-", label(signature.target), "-",
                   hex_text(ir::hash_text(source.empty() ? listing : source) >> 16, 12)});
    save(".ir", listing);
    if (!source.empty()) save(signature.is_for_cpu() ? ".cpp" : ".cu", source);
  }

  void save(const char* extension, const std::string& contents) const {
    if (stem_.empty()) return;
    const std::string path = stem_ + extension;
    if (const int error = write_file(path, contents)) {
      print_message({"CUBE_DUMP cannot write ", quote(path), ": ", error_text(error)});
    }
  }

 private:
  static std::string label(const Target& target) {
    if (is_vulkan(target)) return "vulkan";
    if (target.architecture() != 0) return text({"sm_", target.architecture()});
    return target.simd_bytes() != 0 ? "cpu" : text({"plane_", target.plane_dim()});
  }

  std::string stem_;
};

}  // namespace cube::detail
