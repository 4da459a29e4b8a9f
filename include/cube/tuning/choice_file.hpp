// Loads and saves autotune.txt, which keeps tuners' rankings for later processes. docs/autotune.md describes it.
#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cube/runtime/cache/disk_cache.hpp>
#include <cube/runtime/cache/files.hpp>
#include <cube/runtime/environment.hpp>
#include <cube/tuning/choice_text.hpp>
#include <optional>
#include <string>
#include <vector>

namespace cube::detail::tuning {

/// A key is the first five lines of an entry. Problems with the file are reported on stderr, and never thrown.
class ChoiceFile {
 public:
  /// The ranking of the first of `keys` that has a valid entry, or an empty one.
  static Ranking find(const std::vector<std::string>& keys, const std::vector<std::string>& names) {
    const std::string folder = DiskCache::folder();
    struct stat status = {};
    const std::optional<ChoiceText> choices = folder.empty() ? std::nullopt : read(folder, status);
    if (!choices) return {};
    for (const std::string& key : keys) {
      const ChoiceText::Lookup found = choices->find(key, names);
      static std::atomic<bool> has_warned;
      if (!found.problem.empty() && !has_warned.exchange(true)) {
        print_message({"in ", quote(path_in(folder)), ", ", found.problem,
                       ". That entry stays in the file, but is not used until you fix it"});
      }
      if (!found.ranking.empty()) return found.ranking;
    }
    return {};
  }

  /// `reasons` has a text for each candidate that was skipped.
  static void store(const std::string& key, const std::vector<std::string>& names, const Ranking& ranking,
                    const std::vector<std::string>& reasons) {
    const std::string folder = DiskCache::folder();
    if (folder.empty()) return;
    const FolderLock lock(folder);
    struct stat status = {};
    std::optional<ChoiceText> choices = read(folder, status);
    if (!choices) return;
    choices->merge(key, names, ranking, reasons);
    choices->shrink(max_kept_bytes, key);
    if (const int error = replace(path_in(folder), status, choices->contents()))
      warn_not_saved(folder, {"it cannot be written: ", error_text(error)});
  }

 private:
  static constexpr u64 max_kept_bytes = u64{4} << 20, max_read_bytes = u64{64} << 20;

  /// Keeps processes from overwriting each other's entries. The file stays valid without the lock, so this gives up
  /// after a timeout: the holder may have been stopped, and some file systems have no locks.
  class FolderLock {
   public:
    explicit FolderLock(const std::string& path) : folder_(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
      constexpr int max_milliseconds = 5000;
      for (int waited = 0; folder_ >= 0 && waited < max_milliseconds; ++waited) {
        if (flock(folder_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) break;
        usleep(1000);
      }
    }
    FolderLock(const FolderLock&) = delete;
    FolderLock& operator=(const FolderLock&) = delete;
    ~FolderLock() {
      if (folder_ < 0) return;
      flock(folder_, LOCK_UN);  // Closing does not unlock if another thread has forked meanwhile.
      close(folder_);
    }

   private:
    int folder_;
  };

  static std::string path_in(const std::string& folder) { return folder + "/autotune.txt"; }

  /// Returns nothing if the file must not be used or changed. A missing file reads as empty, and leaves `status` unset.
  static std::optional<ChoiceText> read(const std::string& folder, struct stat& status) {
    std::string contents;
    const std::string path = path_in(folder);
    const int error = read_file(path, max_read_bytes, contents, status);
    struct stat link = {};
    if (error != 0 && (error != ENOENT || (lstat(path.c_str(), &link) == 0 && S_ISLNK(link.st_mode)))) {
      warn_not_saved(folder, {"it cannot be read: ", error == EINVAL ? "it is not a regular file" : error_text(error)});
      return {};
    }
    ChoiceText choices(contents);
    const std::string problem = choices.format_problem();
    if (problem.empty()) return choices;
    warn_not_saved(folder, {problem});
    return {};
  }

  /// As an editor would, it follows a link, keeps the file's mode, and does not overwrite a read-only file.
  static int replace(const std::string& path, const struct stat& old, const std::string& contents) {
    if (old.st_mode == 0) return write_file_atomically(path, contents);
    if ((old.st_mode & S_IWUSR) == 0) return EACCES;
    char target[PATH_MAX];
    if (realpath(path.c_str(), target) == nullptr) return errno;
    const int error = write_file_atomically(target, contents);
    if (error == 0) chmod(target, old.st_mode & 0777);
    return error;
  }

  static void warn_not_saved(const std::string& folder, TextParts problem) {
    static std::atomic<bool> has_warned;
    if (has_warned.exchange(true)) return;
    print_message(
        {"new choices of tuners are not saved in ", quote(path_in(folder)), ", because ", text(problem),
         ". Until that changes, each process will tune again; or set CUBE_CACHE to another folder or to off"});
  }
};

}  // namespace cube::detail::tuning
