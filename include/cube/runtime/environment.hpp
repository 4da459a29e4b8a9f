// Parses environment variables. It is lenient about case, spaces and quotes, and throws if a value is ambiguous.
#pragma once

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cube/core/error.hpp>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>

namespace cube::detail {

/// The raw value. Empty if the variable is not set.
inline std::string environment(const char* variable) {
  const char* const value = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): cube never sets one
  return value == nullptr ? "" : value;
}

/// The value without the white space and quotes around it, which an env file passes on although a shell would not.
inline std::string environment_text(const char* variable) {
  const auto trimmed = [](const std::string& all) {
    constexpr const char* spaces = " \t\r\n";
    const std::size_t first = all.find_first_not_of(spaces);
    return first == std::string::npos ? "" : all.substr(first, all.find_last_not_of(spaces) + 1 - first);
  };
  const std::string value = trimmed(environment(variable));
  const bool is_quoted = value.size() >= 2 && (value[0] == '"' || value[0] == '\'') && value.back() == value[0];
  return is_quoted ? trimmed(value.substr(1, value.size() - 2)) : value;
}

/// The same in lower case.
inline std::string environment_word(const char* variable) {
  std::string word = environment_text(variable);
  for (char& c : word) c = lower_case(c);
  return word;
}

[[noreturn]] inline void refuse_variable(const char* variable, TextParts wanted) {
  fail<Error>({variable, " is ", quote(environment(variable)), ". Set it to ", text(wanted), ", or unset it"});
}

inline bool is_among(std::string_view word, Span<const char*> words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}
inline bool means_on(std::string_view word) {
  return is_among(word, {"1", "on", "true", "yes", "y", "enable", "enabled"});
}
inline bool means_off(std::string_view word) {
  return is_among(word, {"0", "off", "false", "no", "n", "disable", "disabled", "none", "null"});
}

/// Whether a switch is on. It is off if it is unset.
inline bool environment_enables(const char* variable) {
  const std::string word = environment_word(variable);
  if (word.empty() || means_off(word)) return false;
  if (!means_on(word)) refuse_variable(variable, {"1 or 0"});
  return true;
}

/// Whether the variable is `choice`. Otherwise it must be unset, or be `usual` if that is given.
inline bool environment_chooses(const char* variable, const char* choice, const char* usual = "") {
  const std::string word = environment_word(variable);
  if (!word.empty() && word != choice && word != usual)
    refuse_variable(variable, {choice, *usual != '\0' ? " or " : "", usual});
  return word == choice;
}

/// A number from 1 to `max`, or `unset`. `hint` follows that range in the message.
inline u64 environment_count(const char* variable, u64 unset, u64 max, const char* hint = "") {
  const std::string digits = environment_text(variable);
  if (digits.empty()) return unset;
  u64 count = 0;
  const char* const end = digits.data() + digits.size();
  if (std::from_chars(digits.data(), end, count).ptr != end || count == 0 || count > max)
    refuse_variable(variable, {"a whole number from 1 to ", max, ", in digits alone", hint});
  return count;
}

/// Expands a leading `~`, which a shell leaves alone inside quotes.
inline std::string environment_path(const char* variable) {
  const std::string path = environment_text(variable), home = environment_text("HOME");
  return (path == "~" || path.starts_with("~/")) && home.starts_with('/') ? home + path.substr(1) : path;
}

/// Makes a variable's path absolute. While the variable keeps its value, a change of directory does not move it.
inline std::string stable_absolute_path(const char* variable, const std::string& path) {
  if (path.starts_with('/')) return path;
  // A list that only grows needs no lock, which a forked child could find taken.
  struct Resolved {
    std::string variable, path, absolute;
    const Resolved* earlier;
  };
  static std::atomic<const Resolved*> latest;
  const Resolved* known = latest;
  while (known != nullptr && known->variable != variable) known = known->earlier;
  if (known != nullptr && known->path == path) return known->absolute;

  std::error_code error;
  const std::filesystem::path absolute = std::filesystem::absolute(path, error);
  if (error) return path;
  auto* const added = new Resolved{variable, path, absolute, latest};
  while (!latest.compare_exchange_weak(added->earlier, added)) {
  }
  return added->absolute;
}

/// A folder that cube may create. Empty if the variable is unset or off. It refuses a value that is unlikely to be
/// meant as a folder: a number, a word for on or off with stray characters, and what a shell should have expanded.
inline std::string environment_folder(const char* variable) {
  const std::string word = environment_word(variable), path = environment_path(variable);
  if (word.empty() || means_off(word)) return {};
  if (path.find_first_of("~$%\"'") == 0)
    refuse_variable(variable, {"a folder's full path, since no shell has expanded this one"});
  constexpr const char* name_characters = "abcdefghijklmnopqrstuvwxyz0123456789._-";
  const std::size_t first = std::min(word.find_first_of(name_characters), word.size());
  const std::string start = word.substr(first, word.find_first_not_of(name_characters, first) - first);
  const bool is_number = word.find_first_not_of("+-0123456789") == std::string::npos;
  if (path.find('/') == std::string::npos && (is_number || means_on(start) || means_off(start)))
    refuse_variable(variable, {"a folder, such as ", quote("./" + path), ", or to off"});
  return stable_absolute_path(variable, path);
}

/// Prints a line on stderr.
inline void print_message(TextParts message) { std::fputs(text({"cube: ", text(message), "\n"}).c_str(), stderr); }

}  // namespace cube::detail
