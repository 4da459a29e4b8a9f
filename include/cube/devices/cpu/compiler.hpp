// Finds the system's C++ compiler, and has it turn generated text into a shared object.
#pragma once

#include <spawn.h>
#include <sys/wait.h>

#include <csignal>
#include <cube/devices/cpu/processor.hpp>
#include <cube/ir/signature.hpp>
#include <cube/runtime/cache/disk_cache.hpp>
#include <cube/support/span.hpp>
#include <string>
#include <vector>

namespace cube::detail::cpu {

/// A private folder, which goes with the files that `file` has named.
class Scratch {
 public:
  Scratch() : path_(environment_path("TMPDIR")) {
    path_ = text({path_.starts_with('/') ? path_ : "/tmp", "/cube-XXXXXX"});
    if (mkdtemp(path_.data()) == nullptr) refuse(errno);
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    for (const std::string& name : files_) unlink(name.c_str());
    rmdir(path_.c_str());
  }

  std::string file(const char* name) { return files_.emplace_back(text({path_, "/", name})); }
  std::string file(const char* name, std::string_view contents) {
    if (const int error = write_file(file(name), contents)) refuse(error);
    return files_.back();
  }

 private:
  [[noreturn]] void refuse(int error) const {
    fail<DeviceError>({"the cpu device cannot write to ", quote(path_), ": ", error_text(error),
                       ". Set TMPDIR to a folder that has room"});
  }

  std::string path_;
  std::vector<std::string> files_;
};

class Compiler {
 public:
  /// It does not run the compiler, which a process whose kernels are all cached never has to.
  explicit Compiler(u32 simd_bytes) : simd_bytes_(simd_bytes) {
    const std::string chosen = environment_path("CUBE_CXX");
    if (!chosen.empty() && !find(chosen))
      fail<DeviceError>({"CUBE_CXX is ", quote(chosen),
                         ", which is no program. Set it to a C++ compiler's name or path, without options"});
    if (chosen.empty() && !find("c++") && !find("g++") && !find("clang++"))
      fail<DeviceError>({"there is no c++, g++ or clang++ on the PATH. Install one, or set CUBE_CXX"});
  }

  const std::string& path() const { return path_; }

  std::string find_or_compile(const std::string& source, const ir::Signature& signature) const {
    std::vector<std::string> words = command(source, signature);
    std::string key = identity_, object;
    for (const std::string& word : words) append(key, {" ", word});
    append(key, {"\n", source});
    if (DiskCache::find(key, object)) return object;

    Scratch scratch;
    const std::string log = scratch.file("log"), output = scratch.file("kernel.so");
    detail::append_range(words, {scratch.file("kernel.cpp", source), "-o", output});
    constexpr u64 max_bytes = u64{1} << 30, max_log = 4000;
    struct stat status = {};
    const int ending = run(words, log);
    if (WIFSIGNALED(ending)) {
      fail<CompileError>({message_prefix(signature.name, signature.location), quote(path_), " was ended by signal ",
                          WTERMSIG(ending), ". If it ran out of memory, unroll less; a later launch tries again"});
    }
    if (ending != 0 || read_file(output, max_bytes, object, status) != 0) {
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
    if (name.find('/') != std::string::npos) return adopt(name);
    const std::string folders = environment("PATH");
    for (std::size_t begin = 0, end = 0; end != std::string::npos; begin = end + 1) {
      end = folders.find(':', begin);
      if (folders[begin] == '/' && adopt(text({folders.substr(begin, end - begin), "/", name}))) return true;
    }
    return false;
  }

  bool adopt(const std::string& path) {
    struct stat status = {};
    if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) || access(path.c_str(), X_OK) != 0) return false;
    char folder[4096];
    path_ = path.starts_with('/') || getcwd(folder, sizeof folder) == nullptr ? path : text({folder, "/", path});
    identity_ = text({processor_model(), ", ", status.st_size, " bytes of ", status.st_mtime, ":"});
    return true;
  }

  /// Linking nothing saves a third of a small kernel's time. The compiler's own calls go to the program's C library.
  std::vector<std::string> command(const std::string& source, const ir::Signature& signature) const {
    constexpr std::size_t large = 400'000;
    std::vector<std::string> words{path_, signature.options.fuse ? "-ffp-contract=fast" : "-ffp-contract=off"};
    const std::string options = text(
        {source.size() < large ? "-O2" : "-O1",
         " -std=c++17 -w -pipe -shared -fPIC -nostdlib -fwrapv -fno-strict-aliasing -fno-math-errno -fno-trapping-math "
         "-fno-exceptions -fno-stack-protector -fno-tree-vectorize -Wl,-Bsymbolic -Wl,-z,noexecstack ",
         simd_bytes_ >= 32 ? "-mavx2 -mfma -mf16c -mbmi -mbmi2 -mlzcnt -mpopcnt -mtune=skylake " : "",
         simd_bytes_ == 64 ? "-mavx512f -mavx512vl -mavx512bw -mavx512dq -mprefer-vector-width=512 " : ""});
    for (std::size_t begin = 0; begin < options.size(); begin = options.find(' ', begin) + 1)
      words.push_back(options.substr(begin, options.find(' ', begin) - begin));
    return words;
  }

  /// Gives the status of `waitpid`.
  int run(std::vector<std::string>& words, const std::string& log) const {
    // What an older processor has no instruction for is in these.
    if (simd_bytes_ < 32) detail::append_range(words, {"-lgcc", "-lm"});
    std::vector<char*> arguments;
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
    // If the program reaps children itself there is no status, and only the output tells.
    int status = 0;
    while (waitpid(process, &status, 0) < 0 && errno == EINTR) continue;
    return status;
  }

  u32 simd_bytes_;
  std::string path_, identity_;
};

}  // namespace cube::detail::cpu
