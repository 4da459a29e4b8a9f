// The disk cache: by itself, then under processes that compile kernels.
#include <sys/prctl.h>
#include <sys/resource.h>

#include <cube/devices/cuda/nvrtc.hpp>
#include <cube/runtime/cache/disk_cache.hpp>
#include <fstream>
#include <list>
#include <map>
#include <thread>

#include "support/child.hpp"
#include "support/kernels.hpp"
#include "support/temporary_folder.hpp"

using namespace cube;
using namespace testing;

namespace {

using detail::DiskCache;
namespace fs = std::filesystem;

constexpr uid_t another_user = 65534;

/// An empty cache for this process and its children, which get the device under test.
struct ScratchCache {
  const TemporaryFolder folder;
  const ScopedVariable chosen{"CUBE_CACHE", folder.path()}, limit{"CUBE_CACHE_MB", ""};
  const ScopedVariable chosen_device{"CUBE_DEVICE", device().name()};

  fs::path only_file() const {
    const std::vector<fs::path> files(fs::directory_iterator(folder.path()), {});
    REQUIRE(files.size() == 1);
    return files[0];
  }
};

struct stat status_of(const fs::path& path) {
  struct stat status = {};
  REQUIRE(lstat(path.c_str(), &status) == 0);
  return status;
}

/// It changes if a file is added, replaced, grown or written.
std::map<std::string, std::string> folder_state(const fs::path& folder) {
  std::map<std::string, std::string> state;
  for (const fs::path& path : fs::directory_iterator(folder)) {
    const struct stat status = status_of(path);
    state[path.filename()] =
        detail::text({status.st_ino, " ", status.st_size, " ", status.st_mtim.tv_sec, " ", status.st_mtim.tv_nsec});
  }
  return state;
}

void make_older(const fs::path& path, int seconds) {
  const timespec then = {std::time(nullptr) - seconds, 0}, times[] = {then, then};
  REQUIRE(utimensat(AT_FDCWD, path.c_str(), times, 0) == 0);
}

std::string cached_value(const std::string& key) {
  std::string value = "a miss";
  DiskCache::find(key, value);
  return value;
}

/// Needs one specialization: launches it on cuda, and only compiles it on other devices.
void use_cached_kernel(u32 addend) {
  const Kernel kernel{"cached", [](Comptime<u32> n, Array<u32> a) { a[0] += *n; }};
  // Opening a Vulkan device would add an entry of its own.
  const bool launches = detail::environment("CUBE_DEVICE").starts_with("cuda");
  const Buffer<u32> buffer = (launches ? device() : Device::open("check")).upload(std::vector<u32>{1});
  if (launches) {
    device().launch(kernel, one_unit, addend, buffer);
    CHECK(buffer.download()[0] == addend + 1);
  } else {
    const Compiled compiled = compile(kernel, Target::cuda(80), one_unit, addend, buffer);
    CHECK(occurrences(compiled.ptx(), std::to_string(addend)) > 0);
    CHECK(compiled.cubin().substr(1, 3) == "ELF");
  }
}

void print_nvrtc_runs() { std::fprintf(stderr, "NVRTC ran %d times\n", static_cast<int>(detail::cuda::nvrtc_runs)); }

void use_two_cached_kernels() {
  for (const u32 addend : {123456, 654321}) use_cached_kernel(addend);
  print_nvrtc_runs();
}

/// Checks that a child got right results, ran NVRTC `runs` times, and printed only `message`, once.
void check_cache_child(const std::string& name, int runs, const std::string& message = "") {
  const ChildOutcome child = run_child(name);
  INFO(child.errors);
  CHECK(child.status == 0);
  CHECK(child.count("NVRTC ran " + std::to_string(runs) + " times") == 1);
  CHECK(child.count("cube: ") == (message.empty() ? 0 : 1));
  if (!message.empty()) CHECK(child.count(message) == 1);
}

}  // namespace

TEST_CASE("the cache's folder is CUBE_CACHE, or under an absolute XDG_CACHE_HOME, or under HOME, and is private") {
  const TemporaryFolder root;
  const auto folder_with = [&](const std::string& cache, const std::string& xdg, const std::string& home) {
    const ScopedVariable a("CUBE_CACHE", cache), b("XDG_CACHE_HOME", xdg), c("HOME", home);
    DiskCache::store("key", "value");
    CHECK(cached_value("key") == (DiskCache::folder().empty() ? "a miss" : "value"));
    return DiskCache::folder();
  };
  CHECK(folder_with("off", root / "xdg", root / "home") == "");
  CHECK(folder_with("", "", "") == "");
  CHECK(fs::is_empty(root.path()));
  const mode_t mask = umask(0);
  CHECK(folder_with(root / "a/b/", root / "xdg", root / "home") == root / "a/b/");
  CHECK(folder_with("", root / "xdg", root / "home") == root / "xdg/cube");
  CHECK(folder_with("", "relative", root / "home") == root / "home/.cache/cube");
  umask(mask);
  for (const fs::path& path : fs::recursive_directory_iterator(root.path())) {
    CHECK((status_of(path).st_mode & 0777) == (fs::is_directory(path) ? 0700 : 0600));
  }
}

TEST_CASE("a cache entry gives back any bytes, and only for its whole key") {
  const ScratchCache cache;
  const std::string key("a\0b", 3), value("\0\n\xff", 3);
  DiskCache::store(key, value);
  CHECK(cached_value(key) == value);
  CHECK(cached_value("a") == "a miss");

  // What a collision of names would leave.
  const TemporaryFolder aside;
  fs::rename(cache.only_file(), aside / "entry");
  DiskCache::store("abc", "");
  CHECK(cached_value("abc") == "");
  fs::rename(aside / "entry", cache.only_file());
  CHECK(cached_value("abc") == "a miss");
}

TEST_CASE("a damaged cache entry is a miss, and is replaced") {
  const ScratchCache cache;
  DiskCache::store("key", "value");
  const fs::path path = cache.only_file();
  std::string sound;
  std::getline(std::ifstream(path), sound, '\0');
  const auto check_repair = [&] {
    CHECK(cached_value("key") == "a miss");
    DiskCache::store("key", "value");
    CHECK(cached_value("key") == "value");
    CHECK(cache.only_file() == path);
  };
  for (std::size_t i = 0; i < sound.size(); ++i) {
    fs::resize_file(path, i);
    check_repair();
    std::string flipped = sound;
    flipped[i] = static_cast<char>(flipped[i] ^ 1 << i % 8);
    std::ofstream(path) << flipped;
    check_repair();
  }
  for (const u64 size : {u64{sound.size() + 1}, u64{3} << 30}) {
    fs::resize_file(path, size);
    check_repair();
  }
  fs::remove(path);
  REQUIRE(mkfifo(path.c_str(), 0600) == 0);
  check_repair();
  fs::remove(path);
  fs::create_directory(path);
  check_repair();
}

TEST_CASE("the cache stays within CUBE_CACHE_MB, and drops what was used least recently") {
  const ScratchCache cache;
  const ScopedVariable limit("CUBE_CACHE_MB", "1");
  const std::string value(20'000, 'v');
  DiskCache::store("favourite", value);
  for (int i = 0; i < 120; ++i) {
    // File times are too coarse to order these by themselves.
    u64 total = 0;
    for (const fs::path& path : fs::directory_iterator(cache.folder.path())) {
      total += fs::file_size(path);
      make_older(path, static_cast<int>(std::time(nullptr) - status_of(path).st_atime) + 10);
    }
    CHECK(total <= 1 << 20);
    REQUIRE(cached_value("favourite") == value);
    DiskCache::store(std::to_string(i), value);
  }
  for (const int i : {0, 60}) CHECK(cached_value(std::to_string(i)) == "a miss");
  for (const int i : {80, 119}) CHECK(cached_value(std::to_string(i)) == value);

  const auto before = folder_state(cache.folder.path());
  DiskCache::store("too large", std::string(1 << 20, 'v'));
  CHECK(folder_state(cache.folder.path()) == before);
}

TEST_CASE("a hit sets its entry's access time, and leaves the time of its last write") {
  const ScratchCache cache;
  DiskCache::store("key", "value");
  // With `relatime` or `noatime`, a read by itself would not replace a time in the future.
  make_older(cache.only_file(), -1000);
  const auto before = folder_state(cache.folder.path());
  CHECK(cached_value("key") == "value");
  CHECK(status_of(cache.only_file()).st_atime < std::time(nullptr) + 500);
  CHECK(folder_state(cache.folder.path()) == before);
}

TEST_CASE("the cache removes only its own entries and its stale temporaries") {
  const ScratchCache cache;
  const ScopedVariable limit("CUBE_CACHE_MB", "1");
  const std::map<std::string, bool> stays = {{"0123456789abcdef.cube", false},
                                             {"0123456789abcdef.cube.tmp-a1B2c3", false},
                                             {"0123456789abcdef", true},
                                             {"0123456789abcdef.cubes", true},
                                             {"0123456789abcdef0.cube", true},
                                             {"0123456789abcdef.cube.tmp-of-mine", true},
                                             {"thesis.cube", true}};
  for (const auto& [name, _] : stays) {
    std::ofstream(cache.folder / name) << std::string(1 << 20, 'x');
    make_older(cache.folder / name, 7200);
  }
  const fs::path in_progress = cache.folder / "fedcba9876543210.cube.tmp-a1B2c3";
  std::ofstream(in_progress) << "half";
  DiskCache::store("key", "value");
  for (const auto& file : stays) CHECK_MESSAGE(fs::exists(cache.folder / file.first) == file.second, file.first);
  CHECK(fs::exists(in_progress));
  CHECK(cached_value("key") == "value");
}

TEST_CASE("a bad CUBE_CACHE_MB is an error with a remedy") {
  const ScratchCache cache;
  for (const char* bad : {"0", "-1", "1.5", "1G", "1 024", "99999999999999999999"}) {
    const ScopedVariable limit("CUBE_CACHE_MB", bad);
    check_error<Error>([] { cached_value("key"); }, {"CUBE_CACHE_MB", bad, "whole number"});
  }
}

TEST_CASE("a reader of the cache never sees half of an entry that other threads are replacing") {
  const ScratchCache cache;
  const std::string values[] = {std::string(30'000, 'a'), std::string(50'000, 'b')};
  DiskCache::store("key", values[0]);
  std::atomic<int> wrong = 0;
  const auto work = [&](int which) {
    for (int i = 0; i < 40; ++i) {
      if (which < 2) DiskCache::store("key", values[which]);
      const std::string value = cached_value("key");
      wrong += value != values[0] && value != values[1];
    }
  };
  std::thread threads[] = {std::thread(work, 0), std::thread(work, 1), std::thread(work, 2), std::thread(work, 3)};
  for (std::thread& thread : threads) thread.join();
  CHECK(wrong == 0);
  cache.only_file();
}

TEST_CASE("child: uses two kernels" * doctest::skip()) { use_two_cached_kernels(); }

TEST_CASE("the cache is on by default: a second process does not run NVRTC, and changes no file") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const ScratchCache cache;
  const ScopedVariable unchosen("CUBE_CACHE", ""), xdg("XDG_CACHE_HOME", cache.folder.path());
  check_cache_child("uses two kernels", 2);
  const auto cold = folder_state(cache.folder / "cube");
  CHECK(cold.size() == 2);

  const ScopedVariable dump("CUBE_DUMP", cache.folder / "dump");
  check_cache_child("uses two kernels", 0);
  CHECK(folder_state(cache.folder / "cube") == cold);
  CHECK(folder_state(cache.folder / "dump").size() == 6);
  for (const fs::path& path : fs::directory_iterator(cache.folder / "dump")) CHECK(fs::file_size(path) > 0);

  const ScopedVariable off("CUBE_CACHE", "off");
  check_cache_child("uses two kernels", 2);
}

TEST_CASE("the cache tells targets and options apart, and a hit gives what NVRTC gave") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const ScratchCache cache;
  const Buffer<f32> buffer = device().zeros<f32>(1);
  const auto images = [&](int architecture, bool fuse) {
    const Kernel kernel{"keyed", [](Array<f32> a) { a[0] = a[0] * a[0] + 1.0f; }, {.fuse = fuse}};
    const Compiled compiled = compile(kernel, Target::cuda(architecture), one_unit, buffer);
    return compiled.ptx() + compiled.cubin();
  };
  const u64 before = detail::cuda::nvrtc_runs;
  const std::vector cold = {images(80, true), images(80, false), images(86, true)};
  CHECK(detail::cuda::nvrtc_runs == before + 3);
  CHECK((std::vector{images(80, true), images(80, false), images(86, true)} == cold));
  CHECK(detail::cuda::nvrtc_runs == before + 3);
}

TEST_CASE("sixteen processes share a cold cache") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const ScratchCache cache;
  const ScopedVariable unmade("CUBE_CACHE", cache.folder / "not/yet");
  std::list<Child> children;
  for (int i = 0; i < 16; ++i) children.emplace_back("uses two kernels");
  for (Child& child : children) {
    const ChildOutcome outcome = child.finish();
    INFO(outcome.errors);
    CHECK(outcome.status == 0);
    CHECK(outcome.count("NVRTC ran") == 1);
    CHECK(outcome.count("cube: ") == 0);
  }
  CHECK(folder_state(cache.folder / "not/yet").size() == 2);
  check_cache_child("uses two kernels", 0);
}

TEST_CASE("a process compiles a damaged kernel again, and mends the cache") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const ScratchCache cache;
  check_cache_child("uses two kernels", 2);
  const fs::path path = fs::directory_iterator(cache.folder.path())->path();
  std::fstream(path).seekp(-100, std::ios::end) << "damage";
  check_cache_child("uses two kernels", 1);
  check_cache_child("uses two kernels", 0);
}

TEST_CASE("child: uses two kernels on a full disk" * doctest::skip()) {
  unsetenv("SIMGPU_PTXAS");  // With it, the simulator writes files of its own.
  const rlimit limit = {100, 100};
  REQUIRE(setrlimit(RLIMIT_FSIZE, &limit) == 0);
  use_two_cached_kernels();
}

TEST_CASE("a full disk, or a cache where no folder can be, is reported once and leaves nothing behind") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const ScratchCache cache;
  check_cache_child("uses two kernels on a full disk", 2, "cannot write");
  CHECK(fs::is_empty(cache.folder.path()));
  const ScopedVariable nowhere("CUBE_CACHE", "/dev/null/folder");
  check_cache_child("uses two kernels", 2, "cannot write to \"/dev/null/folder\"");
}

TEST_CASE("child: uses two kernels without privileges" * doctest::skip()) {
  unsetenv("SIMGPU_PTXAS");  // Another user's ptxas cannot open the simulator's files.
  // Another user may be unable to read the libraries, so they are loaded first.
  device();
  detail::cuda::Nvrtc::get();
  const bool is_root = geteuid() == 0;
  if (is_root) REQUIRE(seteuid(another_user) == 0);
  use_two_cached_kernels();
  if (is_root) REQUIRE(seteuid(0) == 0);
  prctl(PR_SET_DUMPABLE, 1);  // The leak checker needs it, and a change of user clears it.
}

TEST_CASE("a cache that was copied elsewhere and made read-only still hits, and a miss there is reported once") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const ScratchCache cache;
  check_cache_child("uses two kernels", 2);
  const TemporaryFolder shipped, empty;
  fs::copy(cache.folder.path(), shipped.path());
  for (const fs::path& path : fs::directory_iterator(shipped.path())) chmod(path.c_str(), 0444);
  for (const TemporaryFolder* folder : {&shipped, &empty}) chmod(folder->path().c_str(), 0555);

  const ScopedVariable warm("CUBE_CACHE", shipped.path());
  check_cache_child("uses two kernels without privileges", 0);
  const ScopedVariable cold("CUBE_CACHE", empty.path());
  check_cache_child("uses two kernels without privileges", 2, "Permission denied");
  // vulkan compiles its probe when it opens, which is before the child gives up its privileges.
  CHECK(std::distance(fs::directory_iterator(empty.path()), {}) <= (is_vulkan() ? 1 : 0));

  for (const fs::path& path : fs::directory_iterator(shipped.path())) chmod(path.c_str(), 0);
  const ScopedVariable unreadable("CUBE_CACHE", shipped.path());
  check_cache_child("uses two kernels without privileges", 2, "cannot read");
}

TEST_CASE("a cache folder or entry that others could have written is not used") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const ScratchCache cache;
  const char* const folder = cache.folder.path().c_str();
  check_cache_child("uses two kernels", 2);
  const fs::path entry = fs::directory_iterator(folder)->path();

  const auto before = folder_state(folder);
  chmod(folder, 0770);
  check_cache_child("uses two kernels", 2, "others can write");
  CHECK(folder_state(folder) == before);
  chmod(folder, 0700);
  chmod(entry.c_str(), 0602);
  check_cache_child("uses two kernels", 1, "others can write");
  CHECK((status_of(entry).st_mode & 0777) == 0600);

  SKIP_UNLESS_AVAILABLE(geteuid() == 0 && chown(entry.c_str(), another_user, -1) == 0, "root, to give files away");
  check_cache_child("uses two kernels", 1, "another user");
  REQUIRE(chown(folder, another_user, -1) == 0);
  check_cache_child("uses two kernels", 2, "another user");
}

TEST_CASE("child: uses the cache during exit" * doctest::skip()) {
  // It is registered first, so it runs after the end of any static that the cache may have.
  std::atexit([] {
    DiskCache::store("late", "value");
    if (cached_value("late") == "value") print_nvrtc_runs();
  });
  DiskCache::store("early", "value");
  CHECK(cached_value("early") == "value");
}

TEST_CASE("the cache works during exit") {
  const ScratchCache cache;
  check_cache_child("uses the cache during exit", 0);
}
