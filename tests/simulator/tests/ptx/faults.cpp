// Invalid PTX and kernels that must fault, each with the kind and the message of its fault.
#include "helpers.hpp"

using namespace test;

namespace {

struct FaultCase {
  Kind kind;
  const char* message;
  const char* code;  // run by 64 threads, with 64 bytes at %out
};

constexpr FaultCase fault_cases[] = {
    {Kind::illegal_address, "kernel k, PTX line 6, block (0,0,0), thread (16,0,0)",
     "mad.wide.u32 x, %t, 4, %out; st.global.u32 [x], 0;"},
    {Kind::illegal_address, "global load", "ld.u32 r, [0];"},
    {Kind::illegal_address, "shared store", ".shared .align 4 .b8 a[16]; st.shared.u32 [a+16], 0;"},
    {Kind::illegal_address, "local load", ".local .align 4 .b8 a[16]; ld.local.u32 r, [a+16];"},
    {Kind::illegal_address, "parameter store", "mov.u64 x, out; cvta.param.u64 x, x; st.u32 [x], 0;"},
    {Kind::misaligned_address, "16 bytes", "ld.global.v2.u64 {x, y}, [%out+8];"},
    {Kind::trap, "trap", "trap;"},
    {Kind::trap, "member mask", "bar.warp.sync 0xFFFF;"},
    {Kind::trap, "not initialised", ".shared .b64 m; mbarrier.arrive.shared.b64 _, [m];"},
    {Kind::deadlock, "thread (0,0,0) waits at PTX line 6", "shr.u32 r, %t, 5; bar.sync r;"},
    {Kind::deadlock, "waits", "setp.eq.u32 p, %t, 0; @p bar.warp.sync -1; bar.sync 0;"},
    {Kind::deadlock, "spins", "again: ld.volatile.global.u32 r, [%out]; setp.eq.u32 p, r, 0; @p bra again;"},
    {Kind::unsupported, "vadd.u32.u32.u32", "vadd.u32.u32.u32 r, r, r;"},
    {Kind::unsupported, "modifier .novel", "add.novel.u32 r, r, r;"},
    {Kind::unsupported, "%pm1", "mov.u32 r, %pm1;"},
    {Kind::invalid_ptx, "unknown instruction", "frobnicate r;"},
    {Kind::invalid_ptx, "undeclared name z", "mov.u32 r, z;"},
    {Kind::invalid_ptx, "undefined label", "{ inner: } bra inner;"},
    {Kind::invalid_ptx, "too few operands", "add.u32 r, r;"},
    {Kind::invalid_ptx, "unexpected end", "{"},
};

}  // namespace

TEST(faults_of_single_instructions) {
  for (const FaultCase& c : fault_cases)
    check_fault(c.kind, c.message, [&] { assemble(c.code).run("k", 1, 64, buffer<u32>(16)); });
  check_fault(Kind::invalid_ptx, ".version", [] { const Kernels kernels("not PTX"); });
}

TEST(faults_of_runtime_calls) {
  const Kernels kernels = compile_kernels(R"(
    extern "C" __global__ void asserts() { assert(threadIdx.x < 5); }
    extern "C" __global__ void allocates(void** p) { *p = malloc(4); })");
  check_fault(Kind::assertion, "threadIdx.x < 5", [&] { kernels.run("asserts", 1, 8); });
  check_fault(Kind::unsupported, "malloc", [&] { kernels.run("allocates", 1, 1, buffer<u64>(1)); });
}

TEST(fresh_memory_is_poisoned_in_every_block) {
  const Buffer<u32> out = buffer<u32>(2);
  assemble(
      ".shared .b32 a; .local .b32 b; ld.shared.u32 r, [a]; ld.local.u32 s, [b]; st.v2.u32 [%out], {r, s};"
      "st.shared.u32 [a], 0; st.local.u32 [b], 0;")
      .run("k", 2, 1, out);
  CHECK(out[0] == ~0u && out[1] == ~0u);
}
