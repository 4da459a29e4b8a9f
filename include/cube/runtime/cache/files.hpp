// Reads and writes whole files. It calls POSIX where the standard library cannot set O_CLOEXEC, create a file or folder
// with a given mode, or tell the owner of an open file.
#pragma once

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cube/core/types.hpp>
#include <cube/support/scope_exit.hpp>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>

// A function here that returns an int returns 0, or the `errno` of what failed.
namespace cube::detail {

inline std::string error_text(int error) { return std::generic_category().message(error); }

/// Whether nobody but this user and root can change the file or folder.
inline bool is_protected(const struct stat& status) {
  return (status.st_uid == geteuid() || status.st_uid == 0) && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

/// Reads a regular file of up to `max_bytes`, and never blocks on a FIFO. `status` describes the file that it opened.
inline int read_file(const std::string& path, u64 max_bytes, std::string& contents, struct stat& status) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
  if (file < 0) return errno;
  const ScopeExit close_file([&] { close(file); });
  if (fstat(file, &status) != 0) return errno;
  if (!S_ISREG(status.st_mode)) return EINVAL;
  if (static_cast<u64>(status.st_size) > max_bytes) return EFBIG;
  contents.resize(static_cast<std::size_t>(status.st_size));
  for (std::size_t done = 0; done < contents.size();) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(file, contents.data() + done, contents.size() - done));
    if (count <= 0) return count == 0 ? EIO : errno;
    done += static_cast<std::size_t>(count);
  }
  return 0;
}

/// `file` must be empty, and open for writing.
inline int write_and_close(int file, std::string_view contents) {
  // A write that starts at this limit would end the process with SIGXFSZ.
  rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_FSIZE, &limit);
  int error = contents.size() > limit.rlim_cur ? EFBIG : 0;
  while (error == 0 && !contents.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(file, contents.data(), contents.size()));
    if (count > 0) {
      contents.remove_prefix(static_cast<std::size_t>(count));
    } else {
      error = count == 0 ? EIO : errno;
    }
  }
  return close(file) != 0 && error == 0 ? errno : error;
}

/// Writes in place, with ordinary permissions.
inline int write_file(const std::string& path, std::string_view contents) {
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  return file < 0 ? errno : write_and_close(file, contents);
}

/// What follows a file's name in that of its temporary. Each X stands for a letter or a digit.
inline constexpr std::string_view temporary_suffix = ".tmp-XXXXXX";

/// Readers see the old file or all of the new one, which has mode 0600. It does not wait for the disk, so after a
/// power cut the file may be damaged.
inline int write_file_atomically(const std::string& path, std::string_view contents) {
  std::string temporary = path + std::string(temporary_suffix);
  const int file = mkostemp(temporary.data(), O_CLOEXEC);
  if (file < 0) return errno;
  int error = write_and_close(file, contents);
  if (error == 0 && std::rename(temporary.c_str(), path.c_str()) != 0) error = errno;
  if (error != 0) unlink(temporary.c_str());
  return error;
}

/// Creates a folder and its missing parents with this mode. Those that exist keep their modes.
inline int create_folders(const std::filesystem::path& path, mode_t mode = 0700) {
  const auto make = [&] { return mkdir(path.c_str(), mode) == 0 || errno == EEXIST ? 0 : errno; };
  if (const int error = make(); error != ENOENT || !path.has_relative_path()) return error;
  const int error = create_folders(path.parent_path(), mode);
  return error != 0 ? error : make();
}

}  // namespace cube::detail
