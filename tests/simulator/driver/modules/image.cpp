// Checks the version and target of a PTX image, and runs ptxas on it if SIMGPU_PTXAS is set.
#include "image.hpp"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <fstream>
#include <sstream>

#include "../core/device.hpp"

namespace simgpu::driver {
namespace {

int newest_ptx_version(int driver) {
  const int major = driver / 1000, minor = driver % 1000 / 10;
  return (major - 4) * 10 + minor - (major == 12 && minor >= 6);  // 12.5 and 12.6 share PTX 8.5
}

// Skips white space and comments.
const char* next_token(const char* text) {
  for (;;) {
    text += std::strspn(text, " \t\r\n");
    if (std::strncmp(text, "//", 2) == 0)
      text += std::strcspn(text, "\n");
    else if (const char* end = std::strncmp(text, "/*", 2) == 0 ? std::strstr(text, "*/") : nullptr)
      text = end + 2;
    else
      return text;
  }
}

void read_header(Image& image) {
  const char* text = next_token(image.ptx.c_str());
  int major = 0, minor = 0, length = 0;
  REQUIRE(std::sscanf(text, ".version %3d.%1d%n", &major, &minor, &length) == 2, INVALID_IMAGE,
          "the image is not PTX: it does not begin with .version");
  image.ptx_version = major * 10 + minor;
  const int newest = newest_ptx_version(config().driver_version);
  REQUIRE(image.ptx_version <= newest, UNSUPPORTED_PTX_VERSION, "PTX %d.%d, but a version %d driver reads up to %d.%d",
          major, minor, config().driver_version, newest / 10, newest % 10);

  char suffix = 0;
  REQUIRE(std::sscanf(next_token(text + length), ".target sm_%4d%c", &image.target, &suffix) == 2, INVALID_PTX,
          "no .target follows .version");
  REQUIRE(suffix == 'a' ? image.target == model().arch : image.target <= model().arch, INVALID_PTX,
          "PTX for sm_%d%s does not run on an sm_%d device", image.target, suffix == 'a' ? "a" : "", model().arch);
}

// A file in memory that a child process can open by name.
class ScratchFile {
 public:
  ScratchFile() : descriptor_(memfd_create("simgpu", MFD_CLOEXEC)) {
    REQUIRE(descriptor_ >= 0, OPERATING_SYSTEM, "memfd_create: %s", std::strerror(errno));
  }
  ScratchFile(const ScratchFile&) = delete;
  ~ScratchFile() { close(descriptor_); }
  int descriptor() const { return descriptor_; }
  std::string path() const { return format("/proc/%d/fd/%d", getpid(), descriptor_); }

 private:
  int descriptor_;
};

// Lets NVIDIA's assembler judge the PTX, as it does inside a real driver, and takes its register counts.
void assemble(Image& image) {
  const ScratchFile input, output, messages;
  std::ofstream(input.path()) << image.ptx;
  const bool specific = image.ptx.find(format(".target sm_%da", image.target)) != std::string::npos;
  std::string arch = format("-arch=sm_%d%s", model().arch, specific ? "a" : "");
  std::string words[] = {config().ptxas, "-v", arch, input.path(), "-o", output.path()};
  char* arguments[std::size(words) + 1] = {};
  for (std::size_t i = 0; i < std::size(words); ++i) arguments[i] = words[i].data();

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, messages.descriptor(), STDERR_FILENO);
  pid_t child = 0;
  const int error = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  REQUIRE(!error, JIT_COMPILER_NOT_FOUND, "SIMGPU_PTXAS=%s: %s", arguments[0], std::strerror(error));
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;

  std::istringstream lines(read_file(messages.path().c_str()));
  std::string kernel;
  for (std::string line; std::getline(lines, line);) {
    const bool complaint = !line.starts_with("ptxas info") && line.starts_with("ptxas") &&
                           (line.find("error") != std::string::npos || line.find("fatal") != std::string::npos);
    REQUIRE(status == 0 || !complaint, INVALID_PTX, "%s", line.c_str());
    constexpr std::string_view entry_prefix = "entry function '", used_prefix = ": Used ";
    if (const std::size_t at = line.find(entry_prefix); at != std::string::npos)
      kernel =
          line.substr(at + entry_prefix.size(), line.find('\'', at + entry_prefix.size()) - at - entry_prefix.size());
    if (const std::size_t at = line.find(used_prefix); at != std::string::npos)
      image.registers[kernel] = std::atoi(&line[at + used_prefix.size()]);
  }
  REQUIRE(status == 0, INVALID_PTX, "ptxas failed with status %#x", status);
}

struct JitLog {
  char* buffer = nullptr;
  void** size = nullptr;  // an unsigned number in the pointer's place: the capacity in, the length out

  void write(const std::string& text) const {
    const auto capacity = size ? static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(*size)) : 0;
    if (!buffer || capacity == 0) return;
    std::snprintf(buffer, capacity, "%s", text.c_str());
    *size = reinterpret_cast<void*>(std::strlen(buffer));
  }
};

}  // namespace

std::string read_file(const char* path) {
  std::ifstream file(&deref(path), std::ios::binary);
  REQUIRE(file, FILE_NOT_FOUND, "cannot open %s", path);
  std::ostringstream text;
  text << file.rdbuf();
  return text.str();
}

std::shared_ptr<const Image> inspect(const void* data) {
  const auto image = std::make_shared<Image>();
  image->ptx = &deref(static_cast<const char*>(data));
  for (const char* magic : {"\177ELF", "\x50\xED\x55\xBA", "\xB1\x43\x62\x46"})  // cubin, fatbin, fatbin wrapper
    REQUIRE(!image->ptx.starts_with(magic), NO_BINARY_FOR_GPU, "simgpu runs PTX text only, not a cubin or fatbin");
  read_header(*image);
  if (!config().ptxas.empty()) assemble(*image);
  return image;
}

void with_jit_options(unsigned count, const CUjit_option* options, void** values, const std::function<void()>& load) {
  REQUIRE(count == 0 || (options && values), INVALID_VALUE, "the option arrays are null");
  JitLog info, errors;
  for (unsigned i = 0; i < count; ++i) {
    REQUIRE(static_cast<unsigned>(options[i]) < CU_JIT_NUM_OPTIONS, INVALID_VALUE, "unknown option %d", options[i]);
    if (options[i] == CU_JIT_INFO_LOG_BUFFER) info.buffer = static_cast<char*>(values[i]);
    if (options[i] == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES) info.size = &values[i];
    if (options[i] == CU_JIT_ERROR_LOG_BUFFER) errors.buffer = static_cast<char*>(values[i]);
    if (options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES) errors.size = &values[i];
    if (options[i] == CU_JIT_WALL_TIME) values[i] = nullptr;  // 0.0f
  }
  info.write("");
  try {
    load();
  } catch (const Refusal& refusal) {
    errors.write(refusal.why);
    throw;
  }
  errors.write("");
}

}  // namespace simgpu::driver
