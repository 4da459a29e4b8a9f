// Runs a test case of this same program in a new process.
#pragma once

#include <doctest/doctest.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <string>
#include <vector>

#include "support/occurrences.hpp"

namespace testing {

/// The exit status of a test program whose filters select no case.
inline constexpr int no_case_status = 66;

/// Escapes the characters that doctest's filters would take for a separator or an escape.
inline std::string escape_for_filter(const std::string& name) {
  std::string escaped;
  for (const char character : name) {
    if (character == ',' || character == '\\') escaped += '\\';
    escaped += character;
  }
  return escaped;
}

struct ChildOutcome {
  int status = -1;
  std::string errors;

  int count(const std::string& part) const { return occurrences(errors, part); }
};

/// Starts the test case "child: NAME", with this process's environment. Several may run at once.
class Child {
 public:
  explicit Child(const std::string& name) : name_(name) {
    std::string arguments[] = {"/proc/self/exe", "--no-skip", "--out=/dev/stderr", "--minimal",
                               "--test-case=child: " + escape_for_filter(name)};
    std::vector<char*> pointers;
    for (std::string& argument : arguments) pointers.push_back(argument.data());
    pointers.push_back(nullptr);

    int ends[2];
    REQUIRE(pipe2(ends, O_CLOEXEC) == 0);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
    const int error = posix_spawn(&process_, pointers[0], &actions, nullptr, pointers.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    errors_ = ends[0];
    if (error != 0) close(errors_);
    REQUIRE(error == 0);
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    if (process_ != 0) {
      kill(process_, SIGKILL);
      waitpid(process_, nullptr, 0);
    }
    close(errors_);
  }

  /// Waits for its end. The test fails if it ran no case, or takes longer than `limit`; this object then kills it.
  ChildOutcome finish(std::chrono::seconds limit = std::chrono::seconds(120)) {
    const auto deadline = std::chrono::steady_clock::now() + limit;
    ChildOutcome outcome;
    pollfd input = {errors_, POLLIN, 0};
    while (std::chrono::steady_clock::now() < deadline) {
      // After the pipe's end this only sleeps, since poll ignores a negative descriptor.
      if (poll(&input, 1, input.fd < 0 ? 1 : 100) > 0) {
        char block[256];
        const ssize_t size = read(errors_, block, sizeof block);
        if (size > 0) outcome.errors.append(block, size);
        if (size == 0) input.fd = -1;
      }
      if (input.fd < 0 && waitpid(process_, &outcome.status, WNOHANG) == process_) {
        process_ = 0;
        if (WIFEXITED(outcome.status) && WEXITSTATUS(outcome.status) == no_case_status) {
          FAIL_CHECK("the child ran nothing, because no test case is named \"child: ", name_, "\"");
        }
        return outcome;
      }
    }
    FAIL_CHECK("the child did not end in ", limit.count(), " s. It wrote: ", outcome.errors);
    return outcome;
  }

 private:
  std::string name_;
  pid_t process_ = 0;
  int errors_ = -1;
};

inline ChildOutcome run_child(const std::string& name) { return Child(name).finish(); }

}  // namespace testing
