// The macros that end a test case which cannot run here. `needs` completes the sentence "It needs ...".
//
// Use them in the body of the case, since they only return. A case that returns in any other way before its first
// assertion fails.
#pragma once

#include <doctest/doctest.h>

#include <optional>

#include "support/case_log.hpp"

namespace testing {

/// Why the running case ended early, if it did. main.cpp reads and clears it.
inline std::optional<Skip> current_skip;

}  // namespace testing

#define SKIP_AS(kind, condition, needs)                                    \
  if (!(condition)) {                                                      \
    testing::current_skip = testing::Skip{testing::SkipKind::kind, needs}; \
    MESSAGE("SKIPPED: it needs " needs);                                   \
    return;                                                                \
  }

/// The case is about another device, or about a feature that this target lacks. CI fails if no device runs it.
#define SKIP_UNLESS(condition, needs) SKIP_AS(other_device, condition, needs)

/// The case needs software that this machine lacks. CI installs all of that, so it fails on such a skip.
#define SKIP_UNLESS_INSTALLED(condition, needs) SKIP_AS(not_installed, condition, needs)

/// The case needs what CI cannot count on: hardware, privileges, a certain version of a tool, or hours of time.
#define SKIP_UNLESS_AVAILABLE(condition, needs) SKIP_AS(not_available, condition, needs)
