// Keeps compiled kernels for later processes: one file for each key, in a folder that they share without locks.
#pragma once

#include <algorithm>
#include <atomic>
#include <ctime>
#include <cube/core/launch.hpp>
#include <cube/ir/hash_table.hpp>
#include <cube/runtime/cache/files.hpp>
#include <cube/runtime/environment.hpp>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

namespace cube::detail {

/// An entry holds a magic line, the key's size, the key, the value, and a checksum of all those. A problem with a file
/// is printed on stderr, and never thrown.
class DiskCache {
 public:
  /// Creates the folder if it is missing. Empty if the cache is off or unusable; a read-only folder is usable.
  static std::string folder() {
    std::string path = chosen_folder();
    if (path.empty()) return {};
    struct stat status = {};
    int error = create_folders(path);
    if (stat(path.c_str(), &status) == 0) {
      error = S_ISDIR(status.st_mode) ? 0 : ENOTDIR;
    } else if (error == 0) {
      error = errno;
    }
    if (error != 0) warn_once("write to", path, error);
    if (error != 0 || !can_trust(path, status)) path.clear();
    return path;
  }

  /// Returns whether there is a valid entry for `key`, and only then sets `value`.
  static bool find(std::string_view key, std::string& value) {
    const std::string root = folder();
    if (root.empty()) return false;
    static_cast<void>(limit_bytes());  // A bad CUBE_CACHE_MB is an error on a hit too.
    const std::string path = entry_path(root, key), header = entry_header(key);
    std::string entry;
    struct stat status = {};
    const int error = read_file(path, max_entry_bytes, entry, status);
    if (error == EACCES) warn_once("read", path, error);
    if (error != 0 || !can_trust(path, status)) return false;
    if (entry.size() < header.size() + digits || !entry.starts_with(header)) return false;
    const std::size_t end = entry.size() - digits;
    if (!entry.ends_with(digest({entry.data(), end}))) return false;
    value.assign(entry, header.size(), end - header.size());

    // Eviction goes by the access time, which a read alone does not update on most mounts.
    const timespec only_access_time[] = {{0, UTIME_NOW}, {0, UTIME_OMIT}};
    utimensat(AT_FDCWD, path.c_str(), only_access_time, 0);
    return true;
  }

  /// An entry that would not fit within the limit is left out.
  static void store(std::string_view key, std::string_view value) {
    const std::string root = folder();
    if (root.empty()) return;
    // Each eviction leaves this much room, and the next one comes when that has been written.
    const u64 limit = limit_bytes(), headroom = limit / 16;
    std::string entry = text({entry_header(key), value});
    entry += digest(entry);
    const u64 bytes = bytes_on_disk(entry.size());
    if (bytes > limit - headroom || bytes > max_entry_bytes) return;

    const std::string path = entry_path(root, key);
    int error = write_file_atomically(path, entry);
    if (error == EISDIR && rmdir(path.c_str()) == 0) error = write_file_atomically(path, entry);
    if (error != 0) warn_once("write to", root, error);

    static std::atomic<u64> last_settings, written;
    const u64 settings = ir::mix(ir::hash_text(root), limit);
    if (last_settings.exchange(settings) != settings || (error == 0 && (written += bytes) > headroom)) {
      written = 0;
      evict(root, limit - headroom);
    }
  }

 private:
  static constexpr const char* magic = "cube cache 1\n";
  static constexpr const char* extension = ".cube";
  static constexpr u32 digits = 16;
  static constexpr u64 max_entry_bytes = u64{256} << 20;
  /// A temporary this old belongs to a process that was killed.
  static constexpr int stale_seconds = 3600;

  struct Entry {
    std::pair<std::time_t, long> access_time;  ///< seconds and nanoseconds
    u64 bytes;
    std::string path;
  };

  static std::string chosen_folder() {
    const std::string word = environment_word("CUBE_CACHE");
    if (!word.empty() && !means_on(word)) return environment_folder("CUBE_CACHE");
    if (const std::string path = environment_path("XDG_CACHE_HOME"); path.starts_with('/')) return path + "/cube";
    const std::string home = environment_text("HOME");
    return home.starts_with('/') ? home + "/.cache/cube" : "";
  }

  static u64 limit_bytes() {
    constexpr const char* hint = " (it counts megabytes; CUBE_CACHE=off turns the cache off)";
    return environment_count("CUBE_CACHE_MB", 256, 999'999'999'999, hint) << 20;
  }

  static u64 bytes_on_disk(u64 size) { return round_up(size, 4096); }
  static std::string digest(std::string_view bytes) { return hex_text(ir::hash_text(bytes), digits); }
  static std::string entry_header(std::string_view key) { return text({magic, key.size(), "\n", key}); }
  static std::string entry_path(const std::string& root, std::string_view key) {
    return text({root, "/", digest(key), extension});
  }

  /// Entries are code that will run, so nobody else may be able to change them.
  static bool can_trust(const std::string& path, const struct stat& status) {
    if (is_protected(status)) return true;
    static std::atomic<bool> has_warned;
    if (!has_warned.exchange(true)) {
      print_message({"the kernel cache does not use ", quote(path),
                     (status.st_mode & (S_IWGRP | S_IWOTH)) != 0
                         ? ", because others can write to it. Run chmod go-w on it"
                         : ", because it belongs to another user. Run chown on it",
                     ", or set CUBE_CACHE to a folder of your own or to off"});
    }
    return false;
  }

  static void warn_once(const char* verb, const std::string& path, int error) {
    static std::atomic<bool> has_warned;
    if (has_warned.exchange(true)) return;
    print_message(
        {"the kernel cache cannot ", verb, " ", quote(path), ": ", error_text(error),
         ". Kernels that it lacks will be compiled in each process; set CUBE_CACHE to another folder or to off"});
  }

  /// Removes stale temporaries, and the least recently used entries above `wanted_bytes`. The folder may hold other
  /// files too, so this touches only those that are named like an entry or its temporary.
  static void evict(const std::string& root, u64 wanted_bytes) {
    namespace fs = std::filesystem;
    const std::string temporary = text({extension, temporary_suffix});
    std::vector<Entry> entries;
    u64 total = 0;
    std::error_code error;
    for (fs::directory_iterator file(root, error); file != fs::directory_iterator(); file.increment(error)) {
      const std::string path = file->path(), name = file->path().filename();
      struct stat status = {};
      if (name.find_first_not_of("0123456789abcdef") != digits) continue;
      if (lstat(path.c_str(), &status) != 0 || S_ISDIR(status.st_mode)) continue;
      const std::string suffix = name.substr(digits);
      if (suffix == extension) {
        entries.push_back({{status.st_atim.tv_sec, status.st_atim.tv_nsec}, bytes_on_disk(status.st_size), path});
        total += entries.back().bytes;
      } else if (suffix.size() == temporary.size() && suffix.starts_with(temporary.substr(0, temporary.find('X'))) &&
                 status.st_mtime < std::time(nullptr) - stale_seconds) {
        fs::remove(path, error);
      }
    }
    if (total <= wanted_bytes) return;

    std::sort(entries.begin(), entries.end(),
              [](const Entry& a, const Entry& b) { return a.access_time < b.access_time; });
    for (auto entry = entries.begin(); entry != entries.end() && total > wanted_bytes; ++entry) {
      fs::remove(entry->path, error);  // It is no error if another process was quicker.
      if (!error) total -= entry->bytes;
    }
  }
};

}  // namespace cube::detail
