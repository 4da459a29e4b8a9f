// Control flow, calls, scheduling and counters, on kernels that NVRTC compiles.
#include "helpers.hpp"

using namespace test;

namespace {

constexpr const char* execution_source = R"(
#define KERNEL extern "C" __global__ void
struct Pair { int a; double b; };
__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__device__ __noinline__ Pair swap(Pair p, int* scratch) { scratch[p.a % 4] += 1; return {int(p.b), double(p.a)}; }
__device__ int twice(int x) { return 2 * x; }
__device__ int square(int x) { return x * x; }
__device__ int (*table[])(int) = {twice, square};
__constant__ short primes[] = {2, 3, 5, -7};

KERNEL calls(int* out) {
  int t = threadIdx.x, scratch[4] = {};
  Pair p = swap({t, 100.0}, scratch);
  out[t] = fibonacci(t % 10) + p.a + int(p.b) + scratch[t % 4] + table[t % 2](t) + primes[t % 4];
}

KERNEL reconverge(unsigned* out) {
  int sum = 0;
  for (int i = 0; i < threadIdx.x % 5; ++i) sum += fibonacci(i + threadIdx.x % 3);
  out[threadIdx.x + 32] = sum;
  out[threadIdx.x] = __activemask();
}

KERNEL lock(int* state) {
  while (atomicCAS(state, 0, 1) != 0) {}
  ++*(volatile int*)(state + 1);
  __threadfence();
  atomicExch(state, 0);
}

// Each thread of the grid waits for the one after it.
KERNEL chain(volatile int* flags) {
  int t = blockIdx.x * blockDim.x + threadIdx.x;
  while (flags[t + 1] == 0) {}
  flags[t] = flags[t + 1] + 1;
}

KERNEL collectives(unsigned* out) {
  unsigned t = threadIdx.x, x;
  if (t % 2) x = __shfl_xor_sync(~0u, t * 10, 1);
  else x = __shfl_xor_sync(~0u, t * 100, 1);
  out[t] = x;
  out[64 + t] = __match_any_sync(~0u, t / 8);
  out[128 + t] = __reduce_add_sync(t % 32 < 4 ? 0xF : ~0xFu, 1u);
  out[192 + t] = __syncthreads_count(t % 3 == 0);
}

KERNEL named_barrier(int* out) {
  __shared__ int slot;
  if (threadIdx.x >= 64) {
    slot = 42;
    asm volatile("bar.arrive 1, 64;" ::: "memory");
  } else if (threadIdx.x < 32) {
    asm volatile("bar.sync 1, 64;" ::: "memory");
    *out = slot;
  }
}

// Right only if warp 0 happens to run first.
KERNEL missing_barrier(int* out) {
  __shared__ volatile int slot;
  if (threadIdx.x == 0) slot = 1;
  if (threadIdx.x == 32) out[blockIdx.x] = slot;
}

KERNEL strided(const float* in, float* out, int stride) {
  __shared__ volatile float tile[1024];
  tile[threadIdx.x * stride] = in[threadIdx.x * stride];
  __syncthreads();
  out[threadIdx.x] = tile[0];
}

KERNEL print(int* out) { *out = printf("%s %d %5.2f %llx%%\n", "printf from a kernel:", -1, 2.5, 1ull << 40); }
)";

void calls(const Kernels& kernels) {
  constexpr int fibonacci_numbers[] = {0, 1, 1, 2, 3, 5, 8, 13, 21, 34}, prime_table[] = {2, 3, 5, -7};
  const Buffer<int> out = buffer<int>(40);
  kernels.run("calls", 1, 40, out);
  for (int t = 0; t < 40; ++t)
    CHECK(out[t] == fibonacci_numbers[t % 10] + 101 + t + (t % 2 ? t * t : 2 * t) + prime_table[t % 4]);
  const Buffer<u32> masks = buffer<u32>(64);
  kernels.run("reconverge", 1, 32, masks);
  CHECK(masks[0] == ~0u && masks[31] == ~0u);
}

void progress(const Kernels& kernels) {
  const Buffer<int> state = buffer<int>(2), flags = buffer<int>(3 * 64 + 1);
  kernels.run("lock", 2, 96, state);
  CHECK(state[1] == 192);
  flags[3 * 64] = 1;
  kernels.run("chain", 3, 64, flags);
  CHECK(flags[0] == 3 * 64 + 1);
}

void synchronisation(const Kernels& kernels) {
  const Buffer<u32> out = buffer<u32>(256);
  kernels.run("collectives", 1, 64, out);
  for (u32 t = 0; t < 64; ++t)
    CHECK(out[t] == (t ^ 1) * (t % 2 ? 100 : 10) && out[64 + t] == 0xFFu << (t & 24) &&
          out[128 + t] == (t % 32 < 4 ? 4 : 28) && out[192 + t] == 22);
  kernels.run("named_barrier", 1, 96, out);
  CHECK(out[0] == 42);
}

void jump_table() {
  const Buffer<u32> out = buffer<u32>(32);
  assemble(
      "rem.u32 s, %t, 3; table: .branchtargets zero, one, two; brx.idx s, table;"
      "join: activemask.b32 s; and.b32 r, r, s; mad.wide.u32 x, %t, 4, %out; st.u32 [x], r; ret;"
      "two: mov.b32 r, 12; bra join; zero: mov.b32 r, 10; bra join; one: mov.b32 r, 11; bra join;")
      .run("k", 1, 32, out);
  for (u32 t = 0; t < 32; ++t) CHECK(out[t] == 10 + t % 3);
}

int blocks_that_race(const Kernels& kernels) {
  const Buffer<int> out = buffer<int>(32);
  kernels.run("missing_barrier", 32, 64, out);
  int count = 0;
  for (int i = 0; i < 32; ++i) count += out[i] != 1;
  return count;
}

void counters(const Kernels& kernels) {
  const Buffer<float> in = buffer<float>(1024), out = buffer<float>(32);
  for (const u64 stride : {1, 2, 32}) {
    const simgpu::Counters c = kernels.run("strided", 1, 32, in, out, int(stride));
    CHECK(c.global_load_requests == 1 && c.global_load_bytes == 128 &&
          c.global_load_sectors == std::min<u64>(32, 4 * stride));
    CHECK(c.global_store_requests == 1 && c.global_store_sectors == 4 && c.barriers == 1);
    CHECK(c.shared_requests == 2 && c.shared_bank_conflicts == stride - 1);
  }
  // 2 instructions of prologue, 2 to branch, 1 out of line and its jump back, and the return.
  const char* diverging = "setp.eq.u32 p, %t, 0; @p bra cold; join: ret; cold: mov.b32 r, 1; bra join;";
  CHECK(assemble(diverging).run("k", 3, 32, out).instructions == 3 * 7);
}

}  // namespace

TEST(execution_in_any_order) {
  const Kernels kernels = compile_kernels(execution_source, {"-lineinfo"});
  const Kernels unoptimised = compile_kernels(execution_source, {"-G"});
  for (const int seed : {0, 1, 2}) {
    set_seed(seed);
    for (const Kernels* each : {&kernels, &unoptimised}) {
      calls(*each);
      progress(*each);
      synchronisation(*each);
    }
    CHECK((blocks_that_race(kernels) > 0) == (seed != 0));
    jump_table();
    counters(kernels);
  }
  const Buffer<int> printed = buffer<int>(1);
  kernels.run("print", 1, 1, printed);
  CHECK(printed[0] == 4);
}
