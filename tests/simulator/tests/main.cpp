// Runs every case of a test program. An argument selects one case, and leaves the simulator's messages on stderr on.
#include <string_view>

#include "harness.hpp"

// Each case chooses its own settings, so those of the caller must not reach it.
static void clear_simulator_settings() {
  std::vector<std::string> names;
  for (char** entry = environ; *entry; ++entry) {
    const std::string_view setting = *entry;
    if (setting.starts_with("SIMGPU_")) names.emplace_back(setting.substr(0, setting.find('=')));
  }
  for (const std::string& name : names) unsetenv(name.c_str());
}

int main(int argc, char** argv) {
  clear_simulator_settings();
  if (argc == 1) setenv("SIMGPU_QUIET", "1", 1);
  int ran = 0, failed = 0;
  for (const test::Case& test_case : test::cases) {
    if (argc > 1 && test_case.name != std::string_view(argv[1])) continue;
    const int status = test::status_of_child([&] {
      for (const char* setting : test_case.environment) putenv(const_cast<char*>(setting));
      test_case.body();
    });
    ++ran;
    if (status == 0) continue;
    ++failed;
    std::printf("FAILED %s (status %#x)\n", test_case.name, status);
  }
  std::printf("%d of %d passed\n", ran - failed, ran);
  return failed > 0 || ran == 0;
}
