// Keeps tuners' rankings for later processes, in the text file that docs/autotune.md describes.
#pragma once

#include <sys/file.h>

#include <atomic>
#include <climits>
#include <cube/runtime/cache/disk_cache.hpp>
#include <cube/tuning/choice_text.hpp>
#include <optional>
#include <string>
#include <vector>

namespace cube::detail::tuning {

/// A key is the first five lines of an entry. Trouble with the file is told on stderr, and never thrown.
class ChoiceFile {
 public:
  /// Empty unless there is a sound entry for `key`.
  static Ranking find(const std::string& key, const std::vector<std::string>& names) {
    const std::string folder = DiskCache::folder();
    struct stat status = {};
    const std::optional<ChoiceText> choices = folder.empty() ? std::nullopt : read(folder, status);
    if (!choices) return {};
    const ChoiceText::Lookup found = choices->find(key, names);
    static std::atomic<bool> is_told;
    if (!found.trouble.empty() && !is_told.exchange(true)) {
      tell_user({"in ", quote(path_in(folder)), ", ", found.trouble,
                 ". That entry stays in the file, but is not used until you mend it"});
    }
    return found.ranking;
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
      tell_once(folder, {"it cannot be written: ", error_text(error)});
  }

 private:
  static constexpr u64 max_kept_bytes = u64{4} << 20, max_read_bytes = u64{64} << 20;

  /// Keeps processes from dropping each other's entries. The file is whole without it, so a process that has been
  /// stopped while it holds the lock, or a file system that has none, holds nobody up for long.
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
      flock(folder_, LOCK_UN);  // Closing would not do it if another thread has forked meanwhile.
      close(folder_);
    }

   private:
    int folder_;
  };

  static std::string path_in(const std::string& folder) { return folder + "/autotune.txt"; }

  /// Nothing if the file must be left alone. One that is missing reads as empty, and does not set `status`.
  static std::optional<ChoiceText> read(const std::string& folder, struct stat& status) {
    std::string contents;
    const std::string path = path_in(folder);
    const int error = read_file(path, max_read_bytes, contents, status);
    struct stat link = {};
    if (error != 0 && (error != ENOENT || (lstat(path.c_str(), &link) == 0 && S_ISLNK(link.st_mode)))) {
      tell_once(folder, {"it cannot be read: ", error == EINVAL ? "it is not a regular file" : error_text(error)});
      return {};
    }
    ChoiceText choices(contents);
    const std::string obstacle = choices.obstacle();
    if (obstacle.empty()) return choices;
    tell_once(folder, {obstacle});
    return {};
  }

  /// As an editor would, it follows a link, keeps the file's mode, and spares a file that is read-only.
  static int replace(const std::string& path, const struct stat& old, const std::string& contents) {
    if (old.st_mode == 0) return write_file_atomically(path, contents);
    if ((old.st_mode & S_IWUSR) == 0) return EACCES;
    char target[PATH_MAX];
    if (realpath(path.c_str(), target) == nullptr) return errno;
    const int error = write_file_atomically(target, contents);
    if (error == 0) chmod(target, old.st_mode & 0777);
    return error;
  }

  static void tell_once(const std::string& folder, Pieces trouble) {
    static std::atomic<bool> is_told;
    if (is_told.exchange(true)) return;
    tell_user({"new choices of tuners are not saved in ", quote(path_in(folder)), ", because ", text(trouble),
               ". Until that changes, each process will tune again; or set CUBE_CACHE to another folder or to off"});
  }
};

}  // namespace cube::detail::tuning
