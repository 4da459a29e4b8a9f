// CUBE_DUMP and CUBE_BOUNDS.
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>

#include "support/kernels.hpp"

using namespace cube;
using namespace testing;

TEST_CASE("CUBE_DUMP gets the stages of each specialization, inside its folder whatever the kernel's name") {
  SKIP_UNLESS(has_nvrtc(), "NVRTC");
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
    CHECK((contents.find("123456") == std::string::npos) != (contents.find("654321") == std::string::npos));
    ++files_by_extension[entry.path().extension()];
  }
  using Counts = std::map<std::string, int>;
  CHECK(files_by_extension ==
        (device().name() == "cpu" ? Counts{{".cpp", 2}, {".ir", 2}} : Counts{{".cu", 2}, {".ir", 2}, {".ptx", 2}}));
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
