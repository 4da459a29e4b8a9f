// The environment variables that cube reads.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <cube/core/error.hpp>
#include <string>

namespace cube::detail {

/// Empty if the variable is not set.
inline std::string environment(const char* variable) {
  const char* const value = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): cube never sets one
  return value == nullptr ? "" : value;
}

/// Whether the variable is `choice`. It may otherwise only be unset or, if there is one, `usual`.
inline bool environment_chooses(const char* variable, const char* choice, const char* usual = "") {
  const std::string value = environment(variable);
  if (!value.empty() && value != choice && value != usual) {
    fail<Error>(
        {variable, " is ", quote(value), ". Set it to ", choice, *usual != '\0' ? " or " : "", usual, ", or unset it"});
  }
  return value == choice;
}

inline void tell_user(Pieces message) { std::fputs(text({"cube: ", text(message), "\n"}).c_str(), stderr); }

}  // namespace cube::detail
