// Finds the system's C++ compiler, and has it turn generated text into a shared object.
#pragma once

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cube/devices/cpu/host_cpu.hpp>
#include <cube/ir/signature.hpp>
#include <cube/runtime/cache/disk_cache.hpp>
#include <cube/support/span.hpp>
#include <filesystem>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace cube::detail::cpu {

/// A temporary folder that only this user can access. It is removed with all that it holds.
class ScratchFolder {
 public:
  ScratchFolder() : path_(environment_path("TMPDIR")) {
    path_ = text({path_.starts_with('/') ? path_ : "/tmp", "/cube-XXXXXX"});
    if (mkdtemp(path_.data()) == nullptr) refuse(errno);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  std::string path_of(const char* name) const { return text({path_, "/", name}); }

  /// Writes a file, and returns its path.
  std::string write(const char* name, std::string_view contents) const {
    if (const int error = write_file(path_of(name), contents)) refuse(error);
    return path_of(name);
  }

 private:
  [[noreturn]] void refuse(int error) const {
    fail<DeviceError>({"the cpu device cannot write to ", quote(path_), ": ", error_text(error),
                       ". Set TMPDIR to a folder that has room"});
  }

  std::string path_;
};

class Compiler {
 public:
  /// This only finds the compiler. A process whose kernels are all cached never runs it.
  explicit Compiler(u32 simd_bytes) : simd_bytes_(simd_bytes) {
    const std::string chosen = environment_path("CUBE_CXX");
    if (!chosen.empty() && !find(chosen))
      fail<DeviceError>({"CUBE_CXX is ", quote(chosen),
                         ", which is no program. Set it to a C++ compiler's name or path, without options"});
    if (chosen.empty() && !find("c++") && !find("g++") && !find("clang++"))
      fail<DeviceError>({"there is no c++, g++ or clang++ on the PATH. Install one, or set CUBE_CXX"});
  }

  const std::string& path() const { return path_; }

  /// The bytes of the shared object, from the disk cache if it has them.
  std::string find_or_compile(const std::string& source, const ir::Signature& signature) const {
    std::vector<std::string> words = command(source, signature);
    std::string key = identity_, object;
    for (const std::string& word : words) append(key, {" ", word});
    append(key, {"\n", source});
    if (DiskCache::find(key, object)) return object;

    const ScratchFolder scratch;
    const std::string log = scratch.path_of("log"), output = scratch.path_of("kernel.so");
    append_range(words, {scratch.write("kernel.cpp", source), "-o", output});
    constexpr u64 max_bytes = u64{1} << 30, max_log = 4000;
    struct stat status = {};
    const int exit_status = run(words, log);
    if (WIFSIGNALED(exit_status)) {
      fail<CompileError>({message_prefix(signature.name, signature.location), quote(path_), " was ended by signal ",
                          WTERMSIG(exit_status), ". If it ran out of memory, unroll less; a later launch tries again"});
    }
    if (exit_status != 0 || read_file(output, max_bytes, object, status) != 0) {
      read_file(log, max_bytes, object, status);
      fail<CompileError>({message_prefix(signature.name, signature.location), quote(path_),
                          " could not compile it. The cpu device needs g++ 12, clang 14 or a later one, which CUBE_CXX "
                          "can name; CUBE_DUMP=folder saves the source. The log:\n",
                          object.substr(0, max_log)});
    }
    DiskCache::store(key, object);
    return object;
  }

 private:
  bool find(const std::string& name) {
    if (name.find('/') != std::string::npos) return select(name);
    std::istringstream folders(environment("PATH"));
    for (std::string folder; std::getline(folders, folder, ':');) {
      if (folder.starts_with('/') && select(text({folder, "/", name}))) return true;
    }
    return false;
  }

  /// Takes `path` as the compiler if it is executable. In the cache key, its size and time stand for its version.
  bool select(const std::filesystem::path& path) {
    namespace fs = std::filesystem;
    std::error_code error;
    if (!fs::is_regular_file(path, error) || access(path.c_str(), X_OK) != 0) return false;
    const fs::path absolute = fs::absolute(path, error);
    path_ = error ? path : absolute;
    const auto modified =
        std::chrono::floor<std::chrono::seconds>(std::chrono::file_clock::to_sys(fs::last_write_time(path, error)));
    identity_ =
        text({cpu_model(), ", ", fs::file_size(path, error), " bytes of ", modified.time_since_epoch().count(), ":"});
    return true;
  }

  /// Linking no library saves a third of a small kernel's compile time. Calls that the compiler itself emits, such as
  /// `memcpy`, resolve to the program's C library.
  std::vector<std::string> command(const std::string& source, const ir::Signature& signature) const {
    constexpr std::size_t large_source = 400'000;
    std::vector<std::string> words{path_, signature.options.fuse ? "-ffp-contract=fast" : "-ffp-contract=off"};
    std::istringstream options(text(
        {source.size() < large_source ? "-O2" : "-O1",
         " -std=c++17 -w -pipe -shared -fPIC -nostdlib -fwrapv -fno-strict-aliasing -fno-math-errno -fno-trapping-math "
         "-fno-exceptions -fno-stack-protector -fno-tree-vectorize -Wl,-Bsymbolic -Wl,-z,noexecstack ",
         simd_bytes_ >= 32 ? "-mavx2 -mfma -mf16c -mbmi -mbmi2 -mlzcnt -mpopcnt -mtune=skylake " : "",
         simd_bytes_ == 64 ? "-mavx512f -mavx512vl -mavx512bw -mavx512dq -mprefer-vector-width=512 " : ""}));
    for (std::string option; options >> option;) words.push_back(option);
    return words;
  }

  /// Runs the compiler without a shell, and returns the status from `waitpid`.
  int run(std::vector<std::string>& words, const std::string& log) const {
    // These libraries implement the operations for which an older CPU has no instruction.
    if (simd_bytes_ < 32) append_range(words, {"-lgcc", "-lm"});
    std::vector<char*> arguments;
    arguments.reserve(words.size() + 1);
    for (std::string& word : words) arguments.push_back(word.data());
    arguments.push_back(nullptr);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
    posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    // A compiler waits for its own children, so it must not inherit a SIGCHLD that is ignored.
    posix_spawnattr_t attributes;
    sigset_t signals;
    posix_spawnattr_init(&attributes);
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
    pid_t process = 0;
    const int error = posix_spawn(&process, path_.c_str(), &actions, &attributes, arguments.data(), environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0)
      fail<DeviceError>({"cannot start ", quote(path_), ": ", error_text(error), ". CUBE_CXX names another compiler"});
    // If the program reaps children itself there is no status, and only a missing output shows a failure.
    int status = 0;
    while (waitpid(process, &status, 0) < 0 && errno == EINTR) continue;
    return status;
  }

  u32 simd_bytes_;
  std::string path_, identity_;
};

}  // namespace cube::detail::cpu
