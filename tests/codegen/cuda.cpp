// The CUDA text, and what NVRTC makes of it.
#include <cube/codegen/cuda/emit.hpp>

#include "support/ir.hpp"
#include "support/occurrences.hpp"

namespace {

using namespace cube;
using namespace testing;

std::string source_of(const ir::Function& traced) { return codegen::cuda::emit(lower_verified(traced)).text; }

template <class T>
auto axpy(KernelOptions options = {}) {
  return Kernel{"axpy",
                [](Var<T> a, Array<const Vector<T>> x, Array<Vector<T>> y) {
                  const auto i = absolute_pos();
                  if_(i < y.size(), [&] { y[i] += a * x[i]; });
                },
                options};
}

template <class T>
Compiled compile_axpy(KernelOptions options = {}, int architecture = 90) {
  return compile(axpy<T>(options), Target::cuda(architecture), cover(64), 2, checker().zeros<T>(64),
                 checker().zeros<T>(64));
}

TEST_CASE("the text has no header, has counted loops, and is the same each time") {
  const auto body = [](Array<u32> a) {
    for (auto i : range(a.size()).unroll(4)) a[i] += 1;
  };
  const std::string source = source_of(trace_body(body));
  CHECK(occurrences(source, "#include") == 0);
  CHECK(occurrences(source, "#pragma unroll 4\n") == 1);
  CHECK(occurrences(source, "  for (u32 k0 = 0u; k0 < info.arg1_length; ++k0) {\n") == 1);
  CHECK(source == source_of(trace_body(body)));
}

TEST_CASE("only a buffer that nothing else can reach is __restrict__") {
  const Buffer<f32> buffer = checker().zeros<f32>(128), low = buffer.slice(0, 64), high = buffer.slice(64, 128);
  CHECK(occurrences(source_of(trace(axpy<f32>(), cover(64), 2, low, high)), "__restrict__") == 2);
  CHECK(occurrences(source_of(trace(axpy<f32>(), cover(64), 2, low, buffer.slice(60, 124))), "__restrict__") == 0);

  const Kernel waits{"waits", [](Array<const f32> a, Array<const f32> b, Array<f32> out) {
                       out[unit_pos()] = a[0] + b[0];
                       sync_cube();
                     }};
  CHECK(occurrences(source_of(trace(waits, one_unit, low, low, high)),
                    "(const f32* __restrict__ arg1, const f32* __restrict__ arg2, f32* arg3,") == 1);
}

TEST_CASE("an assembly statement's promises show in the text") {
  const auto statement = [](auto promise) {
    const std::string source = source_of(trace_body([=](Array<u32> a) {
      InlineAsm assembly("mov.u32 %0, 1;");
      promise(assembly.output(a[0])).emit();
    }));
    return std::vector{occurrences(source, "asm volatile("), occurrences(source, "\"memory\"")};
  };
  CHECK(statement([](InlineAsm& a) -> InlineAsm& { return a; }) == std::vector{1, 1});
  CHECK(statement([](InlineAsm& a) -> InlineAsm& { return a.nomem(); }) == std::vector{1, 0});
  CHECK(statement([](InlineAsm& a) -> InlineAsm& { return a.pure().readonly(); }) == std::vector{0, 1});
  CHECK(statement([](InlineAsm& a) -> InlineAsm& { return a.pure().nomem(); }) == std::vector{0, 0});
}

TEST_CASE("an expression is not inlined into a use past a barrier") {
  const auto is_computed_first = [](auto between) {
    const std::string source = source_of(trace_body([=](Array<u32> a) {
      // Both steps come from one line, as they do in a helper that is called twice.
      const auto mix = [](const Var<u32>& x, const Var<u32>& y) { return Var<u32>(x ^ y); };
      const Var<u32> early = mix(a[0], 12345);
      between(a);
      a[1] = mix(early, a[2]);
    }));
    return source.find("12345u") < source.find("[2u]");
  };
  CHECK(!is_computed_first([](Array<u32>) {}));
  CHECK(is_computed_first([](Array<u32>) { sync_cube(); }));
  CHECK(is_computed_first([](Array<u32> a) { if_(a.size() > 5, [] { sync_cube(); }); }));
}

TEST_CASE("a file's name stays text") {
  Workbench bench;
  bench.builder.location = {"a\"\\\n.cpp", 7};
  bench.builder.add(Op::store, {bench.at(bench.unit), bench.unit});
  CHECK(occurrences(source_of(bench.finish()), R"(#line 7 "a\"\\\n.cpp")") == 1);
}

TEST_CASE("vectors of every element size move 16 bytes at a time, checked or not") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  for (const Bounds bounds : {Bounds::report, Bounds::mask, Bounds::unchecked}) {
    for (const Compiled& compiled :
         {compile_axpy<u8>({bounds}), compile_axpy<i16>({bounds}), compile_axpy<f32>({bounds})}) {
      CHECK(occurrences(compiled.ptx(), "ld.global") == 2);
      CHECK(occurrences(compiled.ptx(), "ld.global.nc.v4") == 1);
      CHECK(occurrences(compiled.ptx(), "ld.global.v4") == 1);
      CHECK(occurrences(compiled.ptx(), "st.global.v4") == 1);
      CHECK(occurrences(compiled.ptx(), ".local") == 0);
    }
  }
}

TEST_CASE("a checked read of a constant buffer has no branch") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const Kernel kernel{"k",
                      [](Array<const u32> in, Array<u32> out) { out.unchecked(0) = in[in[unit_pos()]]; },
                      {.bounds = Bounds::mask}};
  const std::string ptx =
      compile(kernel, Target::cuda(80), cover(1), checker().zeros<u32>(1), checker().zeros<u32>(1)).ptx();
  CHECK(occurrences(ptx, "ld.global.nc") == 2);
  CHECK(occurrences(ptx, "bra") == 0);
}

TEST_CASE("neighbours in a row share one address") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const Kernel kernel{"k",
                      [](Tensor<const f32> in, Array<f32> out) {
                        const auto x = absolute_pos_x(), y = absolute_pos_y();
                        out[0] = in(y, x - 1) + in(y, x) + in(y, x + 1) + in(y, x + 2);
                      },
                      {.bounds = Bounds::unchecked}};
  const TensorView<f32> in = checker().zeros<f32>(64).view({8, 8});
  const auto addresses = [&](const TensorView<f32>& view) {
    return occurrences(
        compile(kernel, Target::cuda(80), cover_units({8, 8}, {4, 4}), view, checker().zeros<f32>(1)).ptx(), "add.s64");
  };
  CHECK(addresses(in) == 1);
  CHECK(addresses(in.transpose()) == 4);
}

TEST_CASE("a vector of narrow lanes is shuffled a word at a time") {
  const auto body = [](Array<Vector<u8, 8>> a) { a[0] = plane_shuffle_xor(a[1], 1); };
  CHECK(occurrences(source_of(trace_body<u8>(body)), "__shfl_xor_sync") == 2);
}

TEST_CASE("the options fuse and fast_math choose the instructions") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  CHECK(occurrences(compile_axpy<f32>().ptx(), "fma.rn") == 4);
  CHECK(occurrences(compile_axpy<f32>({.fuse = false}).ptx(), "mul.rn") == 4);
  for (const bool fast : {false, true}) {
    const Kernel kernel{"k", [](Array<f32> a) { a[0] = sqrt(a[1]) / sin(a[2]); }, {.fast_math = fast}};
    const std::string ptx = compile(kernel, Target::cuda(75), one_unit, checker().zeros<f32>(3)).ptx();
    for (const char* instruction : {"sqrt.approx", "div.approx", "sin.approx"})
      CHECK(occurrences(ptx, instruction) == int{fast});
  }
}

TEST_CASE("every architecture from sm_75 that NVRTC knows gets a cubin") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  int compiled = 0;
  for (int architecture = 75; architecture < 140; ++architecture) {
    try {
      const std::string cubin = compile_axpy<f32>({}, architecture).cubin();
      CHECK(cubin.substr(1, 3) == "ELF");
      ++compiled;
    } catch (const Unsupported& error) {
      CHECK(occurrences(error.what(), "does not know sm_" + std::to_string(architecture)) == 1);
    }
  }
  CHECK(compiled >= 5);
}

TEST_CASE("line information points at the user's line") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const int line = __LINE__ + 2;
  const Kernel kernel{"k", [](Array<u32> a) {
                        a[unit_pos()] = 1;
                        a[1] = 2;
                      }};
  const std::string ptx = compile(kernel, Target::cuda(80), one_unit, checker().zeros<u32>(1)).ptx();
  const std::size_t directive = ptx.rfind(".loc", ptx.find("st.global.u32"));
  CHECK(occurrences(ptx.substr(directive, ptx.find('\n', directive) - directive), " " + std::to_string(line) + " ") ==
        1);
  CHECK(occurrences(ptx, "cuda.cpp") == 1);
}

TEST_CASE("a doubled percent sign is one in assembly without operands too") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const Kernel kernel{"k", [] { InlineAsm("{ .reg .u32 t; mov.u32 t, %%clock; }").nomem().emit(); }};
  CHECK(occurrences(compile(kernel, Target::cuda(80), one_unit).ptx(), "t, %clock;") == 1);
}

}  // namespace
