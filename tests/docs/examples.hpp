// Runs the examples that extract.cmake takes from the docs, on the device that CUBE_DEVICE picks.
#pragma once

#include <unistd.h>

#include <cstdio>
#include <cube/cube.hpp>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

#include "support/case_log.hpp"

#define DOCS_KERNEL_PARAMETERS [[maybe_unused]] Array<f32> x, [[maybe_unused]] Array<f32> y, [[maybe_unused]] Var<u32> n

namespace docs {

using namespace cube;

inline int examples = 0, failures = 0;
inline const testing::CaseLog case_log;
/// While a kernel example is traced: where it leaves the line of a comment that does not hold.
inline const Array<u32>* false_line = nullptr;

/// What the last example printed to stdout.
inline std::string printed;

/// While it lives, stdout goes to a file. Its destructor moves the text to `printed`, and shows it after all.
class StdoutCapture {
 public:
  StdoutCapture() {
    if (file_ == nullptr) throw std::runtime_error("cannot make a temporary file for stdout");
    std::fflush(stdout);
    original_ = dup(STDOUT_FILENO);
    dup2(fileno(file_), STDOUT_FILENO);
  }
  StdoutCapture(const StdoutCapture&) = delete;
  StdoutCapture& operator=(const StdoutCapture&) = delete;

  ~StdoutCapture() {
    std::fflush(stdout);
    dup2(original_, STDOUT_FILENO);
    close(original_);
    std::rewind(file_);
    printed.clear();
    for (int c = std::fgetc(file_); c != EOF; c = std::fgetc(file_)) printed += static_cast<char>(c);
    std::fclose(file_);
    std::fputs(printed.c_str(), stdout);
  }

 private:
  std::FILE* file_ = std::tmpfile();
  int original_ = -1;
};

inline void expect(bool holds, u32 line) {
  if (!holds) throw std::runtime_error("the comment on line " + std::to_string(line) + " does not hold");
}

void expect(const auto& holds, u32 line) {
  if_(!holds, [&] { (*false_line)[0] = line; });
}

inline std::string place_of(const char* page, int line) { return page + (":" + std::to_string(line)); }

/// Runs one block of a page as a test case, which fails by throwing.
void run_case(const char* page, int line, const auto& test) {
  ++examples;
  try {
    test();
    case_log.add(place_of(page, line), testing::Verdict::passed);
  } catch (const std::exception& error) {
    if (dynamic_cast<const Unsupported*>(&error) != nullptr && Device::open().name().starts_with("vulkan")) {
      std::printf("%s:%d: SKIPPED: %s\n", page, line, error.what());
      return case_log.add(place_of(page, line), testing::Verdict::skipped,
                          {{testing::SkipKind::other_device, "what vulkan lacks"}});
    }
    std::fprintf(stderr, "%s:%d: %s\n", page, line, error.what());
    case_log.add(place_of(page, line), testing::Verdict::failed);
    ++failures;
  }
}

void run(const char* page, int line, const auto& example) {
  run_case(page, line, [&] {
    const StdoutCapture capture;
    example(Device::open());
  });
}

inline void expect_printed(const char* page, int line, const char* quoted) {
  run_case(page, line, [&] {
    if (printed.find(quoted) == std::string::npos) {
      throw std::runtime_error("the example before this block printed something else:\n" + printed);
    }
  });
}

inline void run_with_nvrtc(const char* page, int line, void (*example)(Device)) {
  try {
    compile(Kernel{"probe", [] {}}, Target::cuda(80), Launch{});
  } catch (const DeviceError&) {
    std::printf("%s:%d: SKIPPED: it needs NVRTC\n", page, line);
    case_log.add(place_of(page, line), testing::Verdict::skipped, {{testing::SkipKind::not_installed, "NVRTC"}});
    return;
  }
  run(page, line, example);
}

/// The arguments are those that docs/language.md announces.
inline void run_kernel(const char* page, int line, void (*example)(Array<f32>, Array<f32>, Var<u32>)) {
  const Kernel kernel{"example", [example](Array<f32> x, Array<f32> y, Var<u32> n, Array<u32> verdict) {
                        false_line = &verdict;
                        example(x, y, n);
                        verdict[1] = 1;
                      }};
  run(page, line, [&](Device device) {
    std::vector<f32> x(8);
    std::iota(x.begin(), x.end(), 0.0f);
    const Buffer<u32> buffer = device.zeros<u32>(2);
    device.launch(kernel, Launch{}, device.upload(x), device.zeros<f32>(8), 8, buffer);
    const std::vector<u32> verdict = buffer.download();
    expect(verdict[0] == 0, verdict[0]);
    if (verdict[1] == 0) throw std::runtime_error("the unit exited before the end of the example");
  });
}

inline int finish() {
  std::printf("%d of %d examples failed\n", failures, examples);
  return failures != 0;
}

}  // namespace docs
