// Runs each row of a benchmark in a process of its own, so that a kernel that faults or hangs costs only that row.
#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <exception>
#include <string>

namespace bench {

/// Returns whether `work` ended within the time and threw nothing. If not, it prints a row that says why. The caller
/// must not have opened a GPU, since a forked child cannot use its parent's driver.
template <class Work>
bool run_in_child(const std::string& name, unsigned seconds, const Work& work) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    alarm(seconds);
    int status = 0;
    try {
      work();
    } catch (const std::exception& error) {
      std::printf("| %s | FAILED: %s |\n", name.c_str(), error.what());
      status = 1;
    }
    std::fflush(nullptr);
    _exit(status);
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) != child) {
    std::printf("| %s | FAILED: no process for it: %s |\n", name.c_str(), std::strerror(errno));
    return false;
  }
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM) {
    std::printf("| %s | FAILED: it took over %u s |\n", name.c_str(), seconds);
  } else if (WIFSIGNALED(status)) {
    std::printf("| %s | FAILED: %s |\n", name.c_str(), strsignal(WTERMSIG(status)));
  }
  return status == 0;
}

}  // namespace bench
