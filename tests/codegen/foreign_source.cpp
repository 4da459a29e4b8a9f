// The user's own CUDA C++, from its text to images, and what ptxas reports about them.
#include <cube/devices/cuda/build.hpp>
#include <fstream>
#include <vector>

#include "support/kernels.hpp"
#include "support/occurrences.hpp"
#include "support/temporary_folder.hpp"

using namespace cube;
using namespace testing;

namespace {

using detail::CudaSource;
using detail::Scalar;
using detail::cuda::Build;
using detail::cuda::Nvrtc;
using detail::cuda::nvrtc_runs;
using Parameters = std::vector<ir::Parameter>;

ir::Parameter scalar_of(Scalar type) { return {.kind = ir::ParameterKind::scalar, .type = ir::Type::of(type)}; }
const ir::Parameter input = {.kind = ir::ParameterKind::array, .type = ir::Type::of(Scalar::f32)};
const ir::Parameter output = {.kind = ir::ParameterKind::array, .type = ir::Type::of(Scalar::f32), .writable = true};
ir::Parameter buffer_of(Scalar type) { return {.kind = ir::ParameterKind::array, .type = ir::Type::of(type)}; }

Build build_foreign(const std::string& name, const CudaSource& source, const Parameters& parameters,
                    bool wants_cubin = true) {
  const ir::Function traced({.name = name, .target = Target::cuda(80), .parameters = parameters, .source = &source});
  return {traced, Nvrtc::get(), wants_cubin};
}

Build build_taking(const std::string& list, const Parameters& parameters, const std::string& before = "") {
  return build_foreign("f", {before + "\n__global__ void f(" + list + ") {}"}, parameters, false);
}

struct EmptyCache {
  const TemporaryFolder folder;
  const ScopedVariable chosen{"CUBE_CACHE", folder.path()};
};

}  // namespace

TEST_CASE("foreign source gets a layout with a field for each scalar, and its options") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const CudaSource source = {
      "extern \"C\" __global__ void axpy(short n, const float* __restrict__ x, double a, float* y) { *y = a * x[n] * "
      "FACTOR; } // no newline \\",
      {.shared_bytes = 512, .flags = {"-DFACTOR=2", "-std=c++20", "--ptxas-options=-O2"}}};
  const Build build =
      build_foreign("axpy", source, {scalar_of(Scalar::i16), input, {}, scalar_of(Scalar::f64), output});
  CHECK(build.source.entry == "axpy");
  CHECK(build.source.dynamic_shared_bytes == 512);
  CHECK(build.images.cubin.substr(1, 3) == "ELF");
  CHECK(build.lowered.signature.source == nullptr);
  CHECK(build.lowered.signature.parameters.size() == 5);
  const ir::InfoLayout& layout = build.lowered.info_layout;
  REQUIRE(layout.fields.size() == 2);
  CHECK(layout.bytes == 16);
  for (u32 i = 0; i < 2; ++i) {
    CHECK(layout.fields[i].source == ir::Op::scalar);
    CHECK(layout.fields[i].attributes.get<ir::ArgumentAttributes>().parameter == 3 * i);
    CHECK(layout.fields[i].type == (i == 0 ? Scalar::i16 : Scalar::f64));
    CHECK(layout.fields[i].offset == 8 * i);
  }
}

TEST_CASE("a template instance in a namespace gets its lowered name, from the cache too") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const EmptyCache cache;
  const CudaSource source = {
      "namespace my { template <class T, int N> __global__ void scale(T* a) { *a *= N; } }\n#define T 1\n#define P 2"};
  const u64 before = nvrtc_runs;
  for (int pass = 0; pass < 2; ++pass) {
    for (const std::string n : {"4", "5"}) {
      const Build build = build_foreign("my::scale<float, " + n + ">", source, {output});
      CHECK(build.source.entry == "_ZN2my5scaleIfLi" + n + "EEEvPT_");
      CHECK(occurrences(build.images.ptx, ".entry " + build.source.entry) == 1);
    }
    CHECK(nvrtc_runs == before + 2);
  }
}

TEST_CASE("foreign parameters may be spelled in any way that means the same") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  CHECK_NOTHROW(build_taking("", {}));
  CHECK_NOTHROW(build_taking(
      "const void* const, const volatile float4* __restrict__, const float*, float a[], void* __restrict__",
      {input, input, output, output, output}));
  CHECK_NOTHROW(build_taking("bool, const unsigned, Mode, const __grid_constant__ long long, Half",
                             {scalar_of(Scalar::boolean), scalar_of(Scalar::i32), scalar_of(Scalar::u8),
                              scalar_of(Scalar::u64), scalar_of(Scalar::f16)},
                             "enum class Mode : char {}; struct Half { short bits; };"));
  CHECK_NOTHROW(build_taking(
      "const int*, const char*, const unsigned*, const float*, const unsigned long long*, const struct Opaque*",
      {input, input, buffer_of(Scalar::f16), buffer_of(Scalar::u32), buffer_of(Scalar::i64), input}));
  CHECK_NOTHROW(build_foreign("f", {"static __global__ void f(float*) {}", {.flags = {"--std=c++11"}}}, {output}));
}

TEST_CASE("a foreign parameter that differs from the launch's is a CompileError that names it") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const struct {
    const char* second;
    ir::Parameter given;
    const char* wanted;
  } cases[] = {{"", output, "a pointer"},
               {"", scalar_of(Scalar::u32), "an integer"},
               {", long long", output, "a pointer"},
               {", float*", input, "a pointer to const"},
               {", float* const __restrict__", input, "a pointer to const"},
               {", const float**", input, "a pointer to const"},
               {", double* __restrict__", output, "a pointer to the buffer's type, f32"},
               {", const volatile int*", buffer_of(Scalar::i64), "a pointer to the buffer's type, i64"},
               {", const float*", buffer_of(Scalar::i32), "a pointer to the buffer's type, i32"},
               {", const float*", buffer_of(Scalar::f16), "a pointer to the buffer's type, f16"},
               {", float*", scalar_of(Scalar::u64), "an integer of 64 bits"},
               {", int", scalar_of(Scalar::i64), "an integer of 64 bits"},
               {", float", scalar_of(Scalar::u32), "an integer of 32 bits"},
               {", const int&", scalar_of(Scalar::i32), "an integer of 32 bits"},
               {", float2", scalar_of(Scalar::u64), "an integer of 64 bits"},
               {", int", scalar_of(Scalar::f32), "a float of 32 bits"},
               {", double", scalar_of(Scalar::f32), "a float of 32 bits"},
               {", short", scalar_of(Scalar::f16), "__half"},
               {", __half", scalar_of(Scalar::bf16), "__nv_bfloat16"}};
  for (const auto& wrong : cases) {
    check_error<CompileError>(
        [&] {
          build_taking(std::string("float*") + wrong.second, {output, wrong.given}, "struct __half { short x; };");
        },
        {"kernel \"f\"", std::string("parameter 2 must be ") + wrong.wanted});
  }
  check_error<CompileError>([] { build_taking("float*, int", {output}); }, {"parameter 2 is one too many"});
}

TEST_CASE("foreign source that is wrong, or lacks the function, is a CompileError") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const std::string sound = "__global__ void f() {}\n__device__ void helper() {}\n";
  check_error<CompileError>([&] { build_foreign("f", {sound + "nonsense"}, {}); }, {"f.cu(3)"});
  check_error<CompileError>([&] { build_foreign("absent", {sound}, {}); }, {"\"absent\" is undefined"});
  check_error<CompileError>([&] { build_foreign("helper", {sound}, {}); }, {"__global__"});
  check_error<CompileError>([&] { build_foreign("", {sound}, {}); }, {});
  check_error<CompileError>([&] { build_foreign("f", {sound + '\0'}, {output}); }, {"zero byte"});
  check_error<CompileError>([&] { build_foreign("f", {sound, {.flags = {"--nonsense"}}}, {}); }, {"--nonsense"});
}

TEST_CASE("foreign source that reads headers is never cached") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const EmptyCache cache;
  const TemporaryFolder headers;
  const std::string header = headers / "value.h", kernel = "\n__global__ void f(int* a) { *a = VALUE; }";
  const CudaSource sources[] = {
      {"# /* */ inc\\\nlude \"value.h\"" + kernel, {.flags = {"-I" + headers.path().string()}}},
      {kernel, {.flags = {"--pre-include=" + header}}},
      {kernel, {.flags = {"-include=" + header}}}};
  for (const std::string value : {"123456", "654321"}) {
    std::ofstream(header) << "#define VALUE " << value << "\n";
    for (const CudaSource& source : sources) {
      CHECK(occurrences(build_foreign("f", source, {output}, false).images.ptx, value) == 1);
    }
  }
  CHECK(std::filesystem::is_empty(cache.folder.path()));
  build_taking("", {}, "// This includes nothing.");
  CHECK(!std::filesystem::is_empty(cache.folder.path()));
}

TEST_CASE("foreign source finds the toolkit's headers") {
  SKIP_UNLESS_INSTALLED(has_nvrtc() && !detail::cuda::toolkit_headers(Nvrtc::get().path()).empty(),
                        "the toolkit's headers");
  CHECK_NOTHROW(build_taking("__half, __nv_bfloat16", {scalar_of(Scalar::f16), scalar_of(Scalar::bf16)},
                             "#include <cuda_fp16.h>\n#include <cuda_bf16.h>"));
}

TEST_CASE("images know the registers and spills of their own entry, from the cache too") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const EmptyCache cache;
  const CudaSource source = {R"(
    extern "C" __global__ void light(float* a) { *a = 1; }
    extern "C" __global__ void light_not(volatile float* a) {
      float kept[64];
      _Pragma("unroll") for (int i = 0; i < 64; ++i) kept[i] = a[i];
      _Pragma("unroll") for (int i = 0; i < 64; ++i) a[i] = kept[63 - i];
    })",
                             {.flags = {"--maxrregcount=32"}}};
  for (int pass = 0; pass < 2; ++pass) {
    const Build light = build_foreign("light", source, {output}), heavy = build_foreign("light_not", source, {output});
    CHECK((light.images.registers > 0 && light.images.registers < 16));
    CHECK(light.images.spilled_bytes == 0);
    CHECK(heavy.images.registers == 32);
    CHECK(heavy.images.spilled_bytes >= 128);
  }
  const Build only_ptx = build_foreign("light", source, {output}, false);
  CHECK(only_ptx.images.cubin.empty());
  CHECK(only_ptx.images.registers == -1);
  CHECK(only_ptx.images.spilled_bytes == -1);
}

TEST_CASE("NVRTC's path is that of a real file") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const std::filesystem::path path = Nvrtc::get().path();
  CHECK(path == std::filesystem::canonical(path));
  CHECK(path.filename().string().starts_with("libnvrtc"));
}
