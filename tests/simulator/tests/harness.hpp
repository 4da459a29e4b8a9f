// The harness of the simulator's tests. Each case runs in a process of its own, because the driver reads its SIMGPU_*
// settings only once and a fault leaves the device unusable until the process ends.
#pragma once

#include <nvrtc.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

namespace test {

[[noreturn]] inline void fail(const char* file, int line, const std::string& what) {
  std::printf("%s:%d: %s\n", file, line, what.c_str());
  std::fflush(stdout);
  std::_Exit(1);
}

#define FAIL(what) test::fail(__FILE__, __LINE__, what)
#define CHECK(...) ((__VA_ARGS__) ? void() : FAIL(#__VA_ARGS__))

struct Case {
  const char* name;
  void (*body)();
  std::vector<const char*> environment;
};
inline std::vector<Case> cases;

struct Registration {
  explicit Registration(const Case& added) { cases.push_back(added); }
};

// Defines a case. The arguments after its name are "VARIABLE=value" settings for its process.
#define TEST(name, ...)                                                                 \
  static void test_##name();                                                            \
  static const test::Registration register_##name({#name, test_##name, {__VA_ARGS__}}); \
  static void test_##name()

// Runs `body` in a child process and returns its wait status. A child that hangs is ended by SIGALRM.
template <class Body>
int status_of_child(Body body) {
  std::fflush(stdout);
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    body();
    std::exit(0);
  }
  int status = 0;
  CHECK(child > 0 && waitpid(child, &status, 0) == child);
  return status;
}

// Compiles CUDA C++ with NVRTC, to PTX for a compute_* architecture and to a cubin for an sm_* one.
inline std::string compile(const std::string& source, const std::string& arch = "compute_75",
                           std::vector<const char*> options = {}) {
  nvrtcProgram program;
  CHECK(nvrtcCreateProgram(&program, source.c_str(), "test.cu", 0, nullptr, nullptr) == NVRTC_SUCCESS);
  const std::string arch_option = "-arch=" + arch;
  options.push_back(arch_option.c_str());
  std::size_t size = 0;
  if (nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data()) != NVRTC_SUCCESS) {
    nvrtcGetProgramLogSize(program, &size);
    std::string log(size, '\0');
    nvrtcGetProgramLog(program, log.data());
    FAIL(log);
  }
  const bool cubin = arch.starts_with("sm_");
  (cubin ? nvrtcGetCUBINSize : nvrtcGetPTXSize)(program, &size);
  std::string image(size, '\0');
  (cubin ? nvrtcGetCUBIN : nvrtcGetPTX)(program, image.data());
  nvrtcDestroyProgram(&program);
  return image;
}

}  // namespace test
