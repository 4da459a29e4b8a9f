// Keeps what a compiler made for later processes: one file for each key, in a folder that they share without locks.
#pragma once

#include <dirent.h>

#include <atomic>
#include <cstdlib>
#include <ctime>
#include <cube/ir/hash_table.hpp>
#include <cube/runtime/cache/files.hpp>
#include <cube/runtime/environment.hpp>
#include <cube/support/span.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace cube::detail {

/// An entry holds the magic, the key's size, the key, the value, and a checksum of all those. Trouble with files is
/// told on stderr, and never thrown.
class DiskCache {
 public:
  /// Makes the folder if it is missing. Empty if the cache is off or unusable; a read-only folder is usable.
  static std::string folder() {
    std::string path = chosen_folder();
    if (path.empty()) return {};
    struct stat status = {};
    int error = make_folders(path);
    if (stat(path.c_str(), &status) == 0) {
      error = S_ISDIR(status.st_mode) ? 0 : ENOTDIR;
    } else if (error == 0) {
      error = errno;
    }
    if (error != 0) tell_failure("write to", path, error);
    if (error != 0 || !can_trust(path, status)) path.clear();
    return path;
  }

  /// Whether there is a sound entry for `key`. Only then is `value` set.
  static bool find(std::string_view key, std::string& value) {
    const std::string in = folder();
    if (in.empty()) return false;
    static_cast<void>(limit_bytes());  // A bad value must not wait for a miss to show.
    const std::string path = entry_path(in, key), head = entry_head(key);
    std::string entry;
    struct stat status = {};
    const int error = read_file(path, max_entry_bytes, entry, status);
    if (error == EACCES) tell_failure("read", path, error);
    if (error != 0 || !can_trust(path, status)) return false;
    if (entry.size() < head.size() + digits || !entry.starts_with(head)) return false;
    const std::size_t end = entry.size() - digits;
    if (!entry.ends_with(digest({entry.data(), end}))) return false;
    value.assign(entry, head.size(), end - head.size());

    const timespec only_access[] = {{0, UTIME_NOW}, {0, UTIME_OMIT}};
    utimensat(AT_FDCWD, path.c_str(), only_access, 0);
    return true;
  }

  /// An entry that would not fit within the limit is left out.
  static void store(std::string_view key, std::string_view value) {
    const std::string in = folder();
    if (in.empty()) return;
    // A scan leaves room for all that is written before the next.
    const u64 limit = limit_bytes(), room = limit / 16;
    std::string entry = entry_head(key);
    entry += value;
    entry += digest(entry);
    const u64 bytes = bytes_on_disk(entry.size());
    if (bytes > limit - room || bytes > max_entry_bytes) return;

    const std::string path = entry_path(in, key);
    int error = write_file_atomically(path, entry);
    if (error == EISDIR && rmdir(path.c_str()) == 0) error = write_file_atomically(path, entry);
    if (error != 0) tell_failure("write to", in, error);

    static std::atomic<u64> scanned, written;
    const u64 setting = ir::mix(ir::hash_text(in), limit);
    if (scanned.exchange(setting) != setting || (error == 0 && (written += bytes) > room)) {
      written = 0;
      shrink(in, limit - room);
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
    u64 used;  ///< in nanoseconds
    u64 bytes;
    char name[digits + 8];
  };

  static std::string chosen_folder() {
    const std::string word = environment_word("CUBE_CACHE");
    if (!word.empty() && !means_on(word)) return environment_folder("CUBE_CACHE");
    if (const std::string path = environment_path("XDG_CACHE_HOME"); path.starts_with('/')) return path + "/cube";
    const std::string home = environment_text("HOME");
    return home.starts_with('/') ? home + "/.cache/cube" : "";
  }

  static u64 limit_bytes() {
    return environment_count("CUBE_CACHE_MB", 256, 999'999'999'999,
                             " (it counts megabytes; CUBE_CACHE=off turns the cache off)")
           << 20;
  }

  static u64 bytes_on_disk(u64 size) { return (size + 4095) / 4096 * 4096; }
  static std::string digest(std::string_view bytes) { return hex_text(ir::hash_text(bytes), digits); }
  static std::string entry_head(std::string_view key) { return text({magic, key.size(), "\n", key}); }
  static std::string entry_path(const std::string& in, std::string_view key) {
    return text({in, "/", digest(key), extension});
  }

  /// Entries are code that will run.
  static bool can_trust(const std::string& path, const struct stat& status) {
    if (is_protected(status)) return true;
    static std::atomic<bool> is_told;
    if (!is_told.exchange(true)) {
      tell_user({"the kernel cache does not use ", quote(path),
                 (status.st_mode & (S_IWGRP | S_IWOTH)) != 0 ? ", because others can write to it. Run chmod go-w on it"
                                                             : ", because it belongs to another user. Run chown on it",
                 ", or set CUBE_CACHE to a folder of your own or to off"});
    }
    return false;
  }

  static void tell_failure(const char* verb, const std::string& path, int error) {
    static std::atomic<bool> is_told;
    if (is_told.exchange(true)) return;
    tell_user({"the kernel cache cannot ", verb, " ", quote(path), ": ", error_text(error),
               ". Kernels that it lacks will be compiled in each process; set CUBE_CACHE to another folder or to off"});
  }

  /// The folder may hold anything else too, so this removes only what has the name of an entry or of its temporary.
  static void shrink(const std::string& in, u64 wanted_bytes) {
    struct Listing {
      DIR* folder;
      ~Listing() {
        if (folder != nullptr) closedir(folder);
      }
    };
    const Listing listing{opendir(in.c_str())};  // It sets O_CLOEXEC itself.
    if (listing.folder == nullptr) return;
    const int parent = dirfd(listing.folder);
    const std::string temporary = text({extension, temporary_suffix});

    std::vector<Entry> entries;
    u64 total = 0;
    while (const dirent* const file = readdir(listing.folder)) {  // NOLINT(concurrency-mt-unsafe): its own stream
      const char* const name = file->d_name;
      if (std::strspn(name, "0123456789abcdef") != digits) continue;
      const char* const suffix = name + digits;
      struct stat status = {};
      if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) != 0 || S_ISDIR(status.st_mode)) continue;
      if (std::strcmp(suffix, extension) == 0) {
        const u64 used =
            static_cast<u64>(status.st_atim.tv_sec) * 1'000'000'000 + static_cast<u64>(status.st_atim.tv_nsec);
        Entry& entry = entries.emplace_back(Entry{used, bytes_on_disk(static_cast<u64>(status.st_size)), {}});
        std::memcpy(entry.name, name, std::strlen(name));
        total += entry.bytes;
      } else if (std::strlen(suffix) == temporary.size() &&
                 std::strncmp(suffix, temporary.c_str(), temporary.find('X')) == 0 &&
                 status.st_mtime < std::time(nullptr) - stale_seconds) {
        unlinkat(parent, name, 0);
      }
    }
    if (total <= wanted_bytes) return;

    std::qsort(entries.data(), entries.size(), sizeof(Entry), [](const void* a, const void* b) {
      const u64 first = static_cast<const Entry*>(a)->used, second = static_cast<const Entry*>(b)->used;
      return (first > second) - (first < second);
    });
    for (std::size_t i = 0; i < entries.size() && total > wanted_bytes; ++i) {
      // Another process may have been quicker.
      if (unlinkat(parent, entries[i].name, 0) == 0 || errno == ENOENT) total -= entries[i].bytes;
    }
  }
};

}  // namespace cube::detail
