// Runs a kernel on the check device, and returns its findings.
#pragma once

#include <functional>
#include <string>

#include "support/kernels.hpp"
#include "support/occurrences.hpp"

namespace testing {

using Suspect = std::function<void(cube::Array<cube::u32>)>;

/// The message of the CheckError, or an empty string. The kernel gets 4,096 zeros.
inline std::string findings_of(const cube::Device& check, const cube::Launch& launch, const Suspect& body) {
  const auto lambda = [&](cube::Array<cube::u32> a) { body(a); };
  try {
    check.launch(cube::Kernel{"suspect", lambda, {.bounds = cube::Bounds::unchecked}}, launch,
                 check.zeros<cube::u32>(4096));
    check.sync();
  } catch (const cube::CheckError& error) {
    return error.what();
  }
  return "";
}

inline std::string findings_of(const cube::Launch& launch, const Suspect& body) {
  return findings_of(cube::Device::open("check"), launch, body);
}

inline std::string findings_of(int cubes, int units, const Suspect& body) {
  return findings_of({.cubes = cubes, .units = units}, body);
}

inline int races_in(int cubes, int units, const Suspect& body) {
  const std::string findings = findings_of(cubes, units, body);
  CHECK_MESSAGE(occurrences(findings, "in kernel") == occurrences(findings, "a data race"), findings);
  return occurrences(findings, "a data race");
}

/// Checks that there is one finding, with all of `parts` in it.
inline void check_finding(const std::string& findings, std::initializer_list<std::string> parts,
                          cube::SourceLocation at = cube::SourceLocation::here()) {
  INFO("line ", at.line, ": ", findings);
  CHECK(occurrences(findings, "in kernel") == 1);
  for (const std::string& part : parts) CHECK_MESSAGE(occurrences(findings, part) > 0, part);
}

inline std::string line_text(int line) { return ".cpp:" + std::to_string(line) + ": "; }

}  // namespace testing
