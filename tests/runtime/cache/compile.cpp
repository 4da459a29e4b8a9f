// compile(): the stages of a kernel, for a GPU that need not be there.
#include "support/kernels.hpp"

using namespace cube;
using namespace testing;

namespace {

bool mentions_text(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

void not_an_instruction(Array<u32> a) { InlineAsm("frobnicate.u32 %0;").output(a[0]).emit(); }

}  // namespace

TEST_CASE("compile gives every stage of the specialization that a launch would run, and runs nothing") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  std::optional<Target> seen;
  const Kernel scale{"scale", [&](Array<Vector<f32>> a) {
                       seen = target();
                       if_(absolute_pos() < a.size(), [&] { a[absolute_pos()] *= 3; });
                     }};
  const Buffer<f32> buffer = device().upload(iota<f32>(8));
  const Compiled wide = compile(scale, Target::cuda(80), cover(8), buffer);
  CHECK(seen == Target::cuda(80));
  CHECK(mentions_text(wide.ir(), "scale"));
  CHECK(mentions_text(wide.source(), "__global__"));
  CHECK(mentions_text(wide.ptx(), ".target sm_80"));
  CHECK(mentions_text(wide.ptx(), "ld.global.v4"));
  CHECK(wide.cubin().starts_with("\177ELF"));
  CHECK(compile(scale, Target::cuda(80), cover(8), buffer).source() == wide.source());

  const Compiled narrow = compile(scale, Target::cuda(75), cover(7), buffer.slice(0, 7));
  CHECK(mentions_text(narrow.ptx(), ".target sm_75"));
  CHECK_FALSE(mentions_text(narrow.ptx(), "ld.global.v4"));
  CHECK(buffer.download() == iota<f32>(8));
}

TEST_CASE("compile refuses what a launch on that target would") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const Kernel tile{"tile", [](Array<u8> a) { a[0] = SharedMemory<u8>(100 * 1024)[a[0]]; }};
  const Buffer<u8> a = device().zeros<u8>(1);
  check_error<LaunchError>([&] { compile(tile, Target::cuda(75), one_unit, a); }, {"sm_75", "102400", "65536"});
  check_error<LaunchError>([&] { compile(tile, Target::cuda(90), {.cubes = {1}, .units = {2000}}, a); }, {"2000"});
  check_error<Unsupported>([&] { compile(tile, Target::cuda(91), one_unit, a); }, {"sm_91"});
  check_error<Unsupported>([] { Target::cuda(70); }, {"sm_70", "sm_75"});
}

TEST_CASE("code that NVRTC refuses is a CompileError with its log") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const Kernel kernel{"broken", not_an_instruction};
  check_error<CompileError>([&] { compile(kernel, Target::cuda(90), one_unit, device().zeros<u32>(1)); },
                            {"\"broken\"", "compile.cpp:", "frobnicate"});
}

TEST_CASE("a launch that does not compile leaves the device usable") {
  SKIP_UNLESS(device().target().has_ptx(), "the cuda device");
  check_error<CompileError>([] { run_on<u32>({0}, not_an_instruction); }, {"under_test", "frobnicate"});
  CHECK(run_on<u32>({1}, [](Array<u32> a) { a[0] += 1; }) == std::vector<u32>{2});
}
