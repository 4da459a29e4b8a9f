// How environment variables are read, and what CUBE_DUMP and CUBE_BOUNDS do.
#include <unistd.h>

#include <cube/runtime/cache/disk_cache.hpp>
#include <filesystem>
#include <fstream>
#include <map>

#include "support/kernels.hpp"
#include "support/temporary_folder.hpp"

using namespace cube;
using namespace testing;

TEST_CASE("CUBE_DUMP gets the stages of each specialization, inside its folder whatever the kernel's name") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  namespace fs = std::filesystem;
  const fs::path root = fs::temp_directory_path() / ("cube-dump-test-" + std::to_string(getpid()));
  const fs::path folder = root / "not yet" / "there";
  {
    const ScopedVariable dump("CUBE_DUMP", folder);
    const Kernel kernel{"../dumped", [](Comptime<u32> n, Array<u32> a) { a[0] += *n; }};
    const Buffer<u32> a = device().zeros<u32>(1);
    for (const u32 n : {123456, 654321, 123456}) device().launch(kernel, one_unit, n, a);
    CHECK(a.download()[0] == 2 * 123456 + 654321);
  }
  std::map<std::string, int> files_by_extension;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(root)) {
    if (entry.is_directory()) continue;
    CHECK(entry.path().parent_path() == folder);
    CHECK(entry.path().filename().string().find("dumped") != std::string::npos);
    std::string contents;
    std::getline(std::ifstream(entry.path()), contents, '\0');
    if (entry.path().extension() != ".spv")
      CHECK((contents.find("123456") == std::string::npos) != (contents.find("654321") == std::string::npos));
    ++files_by_extension[entry.path().extension()];
  }
  using Counts = std::map<std::string, int>;
  CHECK(files_by_extension == (device().name() == "cpu" ? Counts{{".cpp", 2}, {".ir", 2}}
                               : is_vulkan()            ? Counts{{".ir", 2}, {".spv", 2}}
                                                        : Counts{{".cu", 2}, {".ir", 2}, {".ptx", 2}}));
  fs::remove_all(root);
}

TEST_CASE("CUBE_BOUNDS=report turns checks on in unchecked kernels, and leaves masked ones alone") {
  const ScopedVariable bounds("CUBE_BOUNDS", "report");
  const auto overrun = [](Array<u32> a) { a[0] = a[7]; };
  check_error<BoundsError>([&] { run_on<u32>({1}, overrun, {.bounds = Bounds::unchecked}); }, {"index 7"});
  CHECK(run_on<u32>({1}, overrun, {.bounds = Bounds::mask}) == std::vector<u32>{0});
}

TEST_CASE("a value that means nothing is refused, with those that do") {
  const auto launch = [] { device().launch(Kernel{"empty", [] {}}, one_unit); };
  {
    const ScopedVariable bounds("CUBE_BOUNDS", "yes");
    check_error<Error>(launch, {"CUBE_BOUNDS", "yes", "report"});
  }
  if (device().target().has_ptx()) {
    const ScopedVariable image("CUBE_CUDA_IMAGE", "sass");
    check_error<Error>(launch, {"CUBE_CUDA_IMAGE", "sass", "ptx", "cubin"});
  }
}

TEST_CASE("words, switches and numbers are read in any case, and without the spaces and quotes around them") {
  const auto with = [](const char* value, const auto& read) {
    const ScopedVariable variable("CUBE_TEST_SETTING", value);
    return read("CUBE_TEST_SETTING");
  };
  for (const char* on : {"1", "ON", "True", " yes ", "1\r", "\"1\"", "' on '\r\n"})
    CHECK(with(on, detail::environment_enables));
  for (const char* off : {"0", "OFF", "false", "No\r", "", " ", "\"\""}) CHECK(!with(off, detail::environment_enables));
  for (const char* bad : {"2", "ture", "\"1", "1 0"})
    check_error<Error>([&] { with(bad, detail::environment_enables); }, {"CUBE_TEST_SETTING", "1 or 0"});

  const auto count = [](const char* name) { return detail::environment_count(name, 7, 100); };
  for (const char* twelve : {"12", " 12\r", "'12'", "012"}) CHECK(with(twelve, count) == 12);
  CHECK(with("\r", count) == 7);
  for (const char* bad : {"0", "101", "-1", "1k", "1,0", "1.0", "0x10", "18446744073709551617"})
    check_error<Error>([&] { with(bad, count); }, {bad, "from 1 to 100"});

  const ScopedVariable name("CUBE_DEVICE", " Check:SM_75\r"), bounds("CUBE_BOUNDS", "\"Report\"");
  CHECK(Device::open().name() == "check:sm_75");
  CHECK(detail::environment_chooses("CUBE_BOUNDS", "report"));
}

TEST_CASE("a variable makes a folder only where one was meant") {
  namespace fs = std::filesystem;
  const TemporaryFolder home, first, second;
  struct Return {
    fs::path to = fs::current_path();
    ~Return() { CHECK(chdir(to.c_str()) == 0); }
  } const at_end;
  fs::current_path(first.path());
  const ScopedVariable own_home("HOME", home.path()), no_xdg("XDG_CACHE_HOME", "");
  const auto cache_with = [](const std::string& value) {
    const ScopedVariable variable("CUBE_CACHE", value);
    return detail::DiskCache::folder();
  };
  const auto launch_with_dump = [](const char* value) {
    const ScopedVariable variable("CUBE_DUMP", value);
    Device::open("check").launch(Kernel{"empty", [] {}}, one_unit);
  };
  for (const char* off : {"OFF", "0", "false", "No", "none", "off\r", " off ", "'off'"}) {
    CHECK(cache_with(off) == "");
    launch_with_dump(off);
  }
  for (const char* usual : {"1", "ON", "true", " ", "\"\""}) CHECK(cache_with(usual) == home / ".cache/cube");
  for (const char* below : {"~/My Kernels", "\"~/My Kernels\"\r"}) CHECK(cache_with(below) == home / "My Kernels");
  for (const char* bad : {"~someone/x", "$HOME/x", "${HOME}", "%TEMP%", "\"x", "512", "-1", "off # slow", "“off”"})
    check_error<Error>([&] { cache_with(bad); }, {"CUBE_CACHE is", "folder"});
  check_error<Error>([&] { launch_with_dump("1"); }, {"CUBE_DUMP is \"1\"", "folder"});
  {
    const ScopedVariable no_home("HOME", "");
    check_error<Error>([&] { cache_with("~/x"); }, {"~/x", "full path"});
  }
  CHECK(fs::is_empty(first.path()));

  for (const char* name : {"./0", "on-disk", "kernels"}) CHECK(fs::equivalent(cache_with(name), first / name));
  fs::current_path(second.path());
  CHECK(fs::equivalent(cache_with("kernels"), first / "kernels"));
  CHECK(fs::is_empty(second.path()));
}
