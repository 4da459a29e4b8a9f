// Opens a model's files and reads their JSON, with errors that name the file and the field.
#pragma once

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "common.hpp"

namespace llm {

using Json = nlohmann::json;

inline std::ifstream open_file(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) fail(path.string(), ": ", std::strerror(errno), ". Give the folder of a whole Hugging Face model");
  if (!is_regular_file(path)) fail(path.string(), " is not a file");

  constexpr std::string_view git_lfs = "version https://git-lfs";
  std::string start(git_lfs.size(), '\0');
  file.read(start.data(), std::ssize(start));
  if (start == git_lfs) fail(path.string(), " is only a Git LFS pointer. Run `git lfs pull` in its folder");
  file.clear();
  file.seekg(0);
  return file;
}

/// Parses a stream or a string that came from `path`, and calls `read` with it. Any error gets the path.
auto parse_json(const std::filesystem::path& path, auto&& source, const auto& read) {
  try {
    const Json json = Json::parse(source);
    if (!json.is_object()) fail("it holds a JSON ", json.type_name(), " where an object belongs");
    return read(json);
  } catch (const Json::parse_error& error) {
    fail(path.string(), " is cut off, or is not JSON in UTF-8: ", error.what());
  } catch (const Json::out_of_range& error) {
    fail(path.string(), " lacks a part: ", std::strchr(error.what(), ' ') + 1, ". Download it again");
  } catch (const std::exception& error) {
    fail(path.string(), ": ", error.what());
  }
}

auto read_json(const std::filesystem::path& path, const auto& read) { return parse_json(path, open_file(path), read); }

/// The member of an object, or null if there is none.
inline const Json& member(const Json& object, const char* key) {
  static const Json null;
  return object.contains(key) ? object[key] : null;
}

template <class T>
T field(const Json& object, const char* key) {
  const Json& value = member(object, key);
  if (value.is_null()) fail(key, " is missing");
  try {
    // A negative number or a fraction would be converted silently.
    if constexpr (std::is_integral_v<T> || std::is_same_v<T, std::vector<Token>>) {
      if (value.dump() != Json(value.get<T>()).dump()) fail(key, " cannot be ", value);
    }
    return value.get<T>();
  } catch (const Json::type_error&) {
    fail(key, " cannot be ", value);
  }
}

template <class T>
T field(const Json& object, const char* key, T otherwise) {
  return member(object, key).is_null() ? otherwise : field<T>(object, key);
}

/// Refuses a setting that the sample would otherwise ignore. It may be missing, null, or one of `supported`.
inline void expect(const Json& object, const char* key, std::initializer_list<Json> supported) {
  const Json& value = member(object, key);
  if (value.is_null() || std::ranges::count(supported, value) != 0) return;
  std::string choices;
  for (const Json& choice : supported) choices += (choices.empty() ? ". It must be " : " or ") + choice.dump();
  fail(key, " is ", value, ", which is not supported", choices);
}

}  // namespace llm
