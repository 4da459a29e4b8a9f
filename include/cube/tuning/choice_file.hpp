// Keeps tuners' rankings for later processes, in the text file that docs/autotune.md describes.
#pragma once

#include <sys/file.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cube/runtime/disk_cache.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace cube::detail::tuning {

struct Timing {
  std::size_t candidate;
  u64 nanoseconds;
};

/// The candidates that have run for some key, the one to try first in front.
using Ranking = std::vector<Timing>;

/// An entry is its key, which is whole lines that begin with `tuner `, then its results, then `end`. Every later
/// release must read this format. Trouble with the file is told on stderr, and never thrown.
class ChoiceFile {
 public:
  /// Empty unless there is a sound entry for `key`.
  static Ranking find(const std::string& key, const std::vector<std::string>& names) {
    const std::string folder = DiskCache::folder();
    std::string contents;
    if (folder.empty() || !read(folder, contents)) return {};
    for (const std::string_view entry : entries_of(contents)) {
      if (entry.starts_with(key)) return parse_results(entry.substr(key.size()), names);
    }
    return {};
  }

  /// Replaces the entry for `key`. `reasons` has a text for each candidate that was skipped.
  static void store(const std::string& key, const std::vector<std::string>& names, const Ranking& ranking,
                    const std::vector<std::string>& reasons) {
    const std::string folder = DiskCache::folder();
    if (folder.empty()) return;
    const std::string made = key + results_text(names, ranking, reasons);

    const FolderLock lock(folder);
    std::string old;
    if (!read(folder, old)) return;
    std::vector<std::string_view> entries = entries_of(old);
    std::erase_if(entries, [&](std::string_view entry) { return entry.starts_with(key); });
    entries.emplace_back(made);

    std::size_t oldest = entries.size() - 1;
    for (u64 bytes = made.size(); oldest > 0 && (bytes += entries[oldest - 1].size() + 1) <= max_kept_bytes;) --oldest;
    std::string contents = text({magic, format, "\n"});
    for (std::size_t i = oldest; i < entries.size(); ++i) append(contents, {"\n", entries[i]});
    if (const int error = write_file_atomically(path_in(folder), contents))
      tell_once(folder, {"it cannot be written: ", error_text(error)});
  }

 private:
  static constexpr std::string_view magic = "cube autotune ";
  static constexpr u64 format = 1;
  static constexpr u64 max_kept_bytes = u64{4} << 20, max_read_bytes = u64{64} << 20;
  static constexpr std::size_t max_reason_bytes = 400;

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

  /// Gives whether the file may be replaced. One that is missing, or whose first line is damaged, reads as empty.
  static bool read(const std::string& folder, std::string& contents) {
    struct stat status = {};
    const int error = read_file(path_in(folder), max_read_bytes, contents, status);
    if (error != 0 && error != ENOENT) {
      tell_once(folder, {"it cannot be read: ", error == EINVAL ? "it is not a regular file" : error_text(error)});
      return false;
    }
    u64 found = 0;
    if (contents.starts_with(magic))
      std::from_chars(contents.data() + magic.size(), contents.data() + contents.size(), found);
    if (found > format) {
      tell_once(folder, {"it has format ", found, ", and this release of cube knows only ", format});
      return false;
    }
    if (found != format) contents.clear();
    return true;
  }

  /// Removes a line from `rest`, and gives it with its newline. An unfinished one is dropped.
  static std::string_view take_line(std::string_view& rest) {
    const std::size_t newline = rest.find('\n');
    const std::string_view line = rest.substr(0, newline + 1);
    rest.remove_prefix(newline != std::string_view::npos ? line.size() : rest.size());
    return line;
  }

  /// Those that have their first line and their last.
  static std::vector<std::string_view> entries_of(std::string_view rest) {
    std::vector<std::string_view> entries;
    for (const char* begin = nullptr; !rest.empty();) {
      const std::string_view line = take_line(rest);
      if (line.starts_with("tuner ")) begin = line.data();
      if (line == "end\n" && begin != nullptr) entries.emplace_back(std::exchange(begin, nullptr), rest.data());
    }
    return entries;
  }

  static std::string results_text(const std::vector<std::string>& names, const Ranking& ranking,
                                  std::vector<std::string> reasons) {
    std::string lines;
    for (const Timing& timing : ranking) {
      append(lines, {"ran ", quote(names[timing.candidate]), " ", timing.nanoseconds, " ns\n"});
      reasons[timing.candidate].clear();
    }
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (!reasons[i].empty())
        append(lines, {"skipped ", quote(names[i]), " ", quote(reasons[i].substr(0, max_reason_bytes)), "\n"});
    }
    return lines + "end\n";
  }

  /// Empty if any line is damaged.
  static Ranking parse_results(std::string_view rest, const std::vector<std::string>& names) {
    std::vector<std::string> openings(names.size());
    for (std::size_t i = 0; i < names.size(); ++i) openings[i] = text({"ran ", quote(names[i]), " "});
    Ranking ranking;
    while (!rest.empty()) {
      const std::string_view line = take_line(rest);
      if (line.starts_with("skipped ") || line == "end\n") continue;
      const auto opening = std::find_if(openings.begin(), openings.end(), [&](const std::string& unused) {
        return !unused.empty() && line.starts_with(unused);
      });
      if (opening == openings.end()) return {};
      Timing timing{static_cast<std::size_t>(opening - openings.begin()), 0};
      const char* const end = line.data() + line.size();
      const auto [unit, error] = std::from_chars(line.data() + opening->size(), end, timing.nanoseconds);
      if (error != std::errc() || std::string_view(unit, end) != " ns\n") return {};
      ranking.push_back(timing);
      opening->clear();
    }
    return ranking;
  }

  static void tell_once(const std::string& folder, Pieces trouble) {
    static std::atomic<bool> is_told;
    if (is_told.exchange(true)) return;
    tell_user({"new choices of tuners are not saved in ", quote(path_in(folder)), ", because ", text(trouble),
               ". Each process will tune again; set CUBE_CACHE to another folder or to off"});
  }
};

}  // namespace cube::detail::tuning
