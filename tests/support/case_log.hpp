// Records what became of each test case, in the file that CUBE_TEST_LOG names. scripts/test sums these files up.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>

namespace testing {

/// Why a case was skipped. skip.hpp says when to use which.
enum class SkipKind { other_device, not_installed, not_available };

struct Skip {
  SkipKind kind;
  std::string needs;
};

/// `partly` means that the case made assertions before it skipped the rest.
enum class Verdict { passed, failed, partly, skipped };

/// A line for each case, with tabs between the device, the verdict, the case, the kind of skip and what it needs.
class CaseLog {
 public:
  /// Takes the variable out of the environment, so that child processes record nothing.
  CaseLog() {
    if (const char* const device = std::getenv("CUBE_DEVICE")) device_ = device;
    const char* const path = std::getenv("CUBE_TEST_LOG");
    if (path == nullptr) return;
    path_ = std::filesystem::absolute(path);
    unsetenv("CUBE_TEST_LOG");
    std::filesystem::create_directories(path_.parent_path());
    std::filesystem::remove(path_);
  }

  /// The file is open only during the call, so a case that forks or crashes neither repeats a line nor loses one.
  void add(std::string_view name, Verdict verdict, const std::optional<Skip>& skip = {}) const {
    static constexpr const char* verdicts[] = {"passed", "failed", "partly", "skipped"};
    static constexpr const char* kinds[] = {"other_device", "not_installed", "not_available"};
    if (path_.empty()) return;
    std::ofstream file(path_, std::ios::app);
    file.exceptions(std::ios::failbit | std::ios::badbit);
    file << device_ << '\t' << verdicts[static_cast<int>(verdict)] << '\t' << name;
    if (skip) file << '\t' << kinds[static_cast<int>(skip->kind)] << '\t' << skip->needs;
    file << std::endl;
  }

 private:
  std::string device_ = "default";
  std::filesystem::path path_;
};

}  // namespace testing
