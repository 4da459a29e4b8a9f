// Reads and writes whole files. The standard library's streams and paths would show in every user's build time.
#pragma once

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cube/core/types.hpp>
#include <string>
#include <string_view>

// A function here that gives an int gives 0, or the `errno` of what failed.
namespace cube::detail {

inline const char* error_text(int error) { return std::strerror(error); }  // NOLINT(concurrency-mt-unsafe)

/// Whether nobody but this user and root can change the file or folder.
inline bool is_protected(const struct stat& status) {
  return (status.st_uid == geteuid() || status.st_uid == 0) && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

/// Reads a regular file of up to `max_bytes`, and never waits for a FIFO. `status` is that of the very file it read.
inline int read_file(const std::string& path, u64 max_bytes, std::string& contents, struct stat& status) {
  struct Input {
    int file;
    ~Input() {
      if (file >= 0) close(file);
    }
  };
  const Input input{open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)};
  if (input.file < 0 || fstat(input.file, &status) != 0) return errno;
  if (!S_ISREG(status.st_mode)) return EINVAL;
  if (static_cast<u64>(status.st_size) > max_bytes) return EFBIG;
  contents.resize(static_cast<std::size_t>(status.st_size));
  for (std::size_t done = 0; done < contents.size();) {
    const ssize_t count = read(input.file, contents.data() + done, contents.size() - done);
    if (count > 0) {
      done += static_cast<std::size_t>(count);
    } else if (count == 0 || errno != EINTR) {
      return count == 0 ? EIO : errno;
    }
  }
  return 0;
}

/// `file` is empty, and open for writing.
inline int write_and_close(int file, std::string_view contents) {
  // A write that starts at this limit would end the process with SIGXFSZ.
  rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_FSIZE, &limit);
  int error = 0;
  for (std::size_t done = 0; error == 0 && done < contents.size();) {
    if (done >= limit.rlim_cur) {
      error = EFBIG;
    } else if (const ssize_t count = write(file, contents.data() + done, contents.size() - done); count > 0) {
      done += static_cast<std::size_t>(count);
    } else if (count == 0 || errno != EINTR) {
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
inline constexpr const char* temporary_suffix = ".tmp-XXXXXX";

/// Readers see the old file or all of the new one, which has mode 0600. It does not wait for the disk, so after a
/// power cut the file may be damaged.
inline int write_file_atomically(const std::string& path, std::string_view contents) {
  std::string temporary = path;
  temporary += temporary_suffix;
  const int file = mkostemp(temporary.data(), O_CLOEXEC);
  if (file < 0) return errno;
  int error = write_and_close(file, contents);
  if (error == 0 && std::rename(temporary.c_str(), path.c_str()) != 0) error = errno;
  if (error != 0) unlink(temporary.c_str());
  return error;
}

/// Makes a folder and its parents. Those that exist keep their modes.
inline int make_folders(const std::string& path, mode_t mode = 0700) {
  if (mkdir(path.c_str(), mode) == 0 || errno == EEXIST) return 0;
  const std::size_t slash = path.rfind('/');
  if (errno != ENOENT || slash == 0 || slash == std::string::npos) return errno;
  if (const int error = make_folders(path.substr(0, slash), mode)) return error;
  return mkdir(path.c_str(), mode) == 0 || errno == EEXIST ? 0 : errno;
}

}  // namespace cube::detail
