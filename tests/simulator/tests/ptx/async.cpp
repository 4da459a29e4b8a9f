// Asynchronous copies and matrix instructions: right when waited for, visibly wrong when not.
#include "helpers.hpp"

using namespace test;

namespace {

constexpr const char* async_source = R"(
#define KERNEL extern "C" __global__ void
#define PTX(text, ...) asm volatile(text : __VA_ARGS__ : "memory")
struct alignas(64) Map { char bytes[128]; };
__device__ unsigned shared(const void* p) { return __cvta_generic_to_shared(p); }

KERNEL two_groups(const int* in, int* out) {
  __shared__ alignas(16) int tile[8];
  PTX("cp.async.cg.shared.global [%0], [%1], 16, 8; cp.async.commit_group;", : "r"(shared(tile)), "l"(in));
  PTX("cp.async.ca.shared.global [%0], [%1], 16; cp.async.commit_group;", : "r"(shared(tile + 4)), "l"(in));
  PTX("cp.async.wait_group 1;", :);
  for (int i = 0; i < 8; ++i) out[i] = tile[i];
}

KERNEL two_bulk_copies(const int* in, int* out) {
  __shared__ alignas(16) int tile[8];
  __shared__ unsigned long long barrier;
  PTX("mbarrier.init.shared.b64 [%0], 1; mbarrier.arrive.expect_tx.shared.b64 _, [%0], 32;", : "r"(shared(&barrier)));
  for (int i = 0; i < 8; i += 4)
    PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 16, [%2];",
        : "r"(shared(tile + i)), "l"(in), "r"(shared(&barrier)));
  out[0] = tile[0];
  PTX("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra again; }", : "r"(shared(&barrier)));
  out[1] = tile[0] + tile[7];
}

// Loads an 8 x 32 box at (x, y), dumps shared memory, and stores the box to another tensor.
KERNEL box(const __grid_constant__ Map from, const __grid_constant__ Map to, int x, int y, int expected, int* dump) {
  __shared__ alignas(1024) int tile[256];
  __shared__ unsigned long long barrier;
  PTX("mbarrier.init.shared.b64 [%0], 1; mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;", : "r"(shared(&barrier)), "r"(expected));
  PTX("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];",
      : "r"(shared(tile)), "l"(&from), "r"(x), "r"(y), "r"(shared(&barrier)));
  dump[256] = tile[0];
  PTX("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra again; }", : "r"(shared(&barrier)));
  for (int i = 0; i < 256; ++i) dump[i] = tile[i];
  PTX("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];", : "l"(&to), "r"(x), "r"(y), "r"(shared(tile)));
  PTX("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;", :);
}

// D = A * B^T, with A[i][k] = i + k and B[j][k] = j - k in bf16.
__device__ unsigned short bf16(int value) { return __float_as_uint(value) >> 16; }

KERNEL warp_product(float* out) {
  __shared__ alignas(16) unsigned short a[16][16], b[8][16];
  int t = threadIdx.x;
  for (int i = t; i < 256; i += 32) a[i / 16][i % 16] = bf16(i / 16 + i % 16), b[i / 16 % 8][i % 16] = bf16(i / 16 % 8 - i % 16);
  __syncwarp();
  float d[4] = {};
  PTX("{ .reg .b32 a<4>, b<2>; ldmatrix.sync.aligned.m8n8.x4.shared.b16 {a0, a1, a2, a3}, [%4];"
      "ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {b0, b1}, [%5];"
      "movmatrix.sync.aligned.m8n8.trans.b16 b0, b0; movmatrix.sync.aligned.m8n8.trans.b16 b1, b1;"
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {a0, a1, a2, a3}, {b0, b1}, {%0, %1, %2, %3}; }",
      "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(shared(&a[t % 16][t / 16 * 8])), "r"(shared(&b[t % 8][t / 8 % 2 * 8])));
  for (int i = 0; i < 4; ++i) out[(t / 4 + i / 2 * 8) * 8 + t % 4 * 2 + i % 2] = d[i];
}

KERNEL group_product(float* out, bool overwrite, bool wait) {
  __shared__ alignas(128) unsigned short a[8][2][8][8], b[2][8][8];  // 8 x 8 core matrices
  int t = threadIdx.x;
  for (int i = t; i < 1024; i += 128) a[i / 128][i % 16 / 8][i / 16 % 8][i % 8] = bf16(i / 16 + i % 16);
  b[t % 16 / 8][t / 16][t % 8] = bf16(t / 16 - t % 16);
  PTX("fence.proxy.async;", :);
  __syncthreads();
  auto describe = [](void* p) { return shared(p) >> 4 | 128ull >> 4 << 16 | 256ull >> 4 << 32; };
  float d[4] = {};
  PTX("wgmma.fence.sync.aligned;"
      "wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {%0, %1, %2, %3}, %4, %5, 0, 1, 1, 0, 0;"
      "wgmma.commit_group.sync.aligned;", "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(describe(a)), "l"(describe(b)));
  if (overwrite) b[0][0][1] = 0;
  if (wait) PTX("wgmma.wait_group.sync.aligned 0;", :);
  for (int i = 0; i < 4; ++i) out[(t / 32 * 16 + t % 32 / 4 + i / 2 * 8) * 8 + t % 4 * 2 + i % 2] = d[i];
}
)";

TEST(linear_copies) {
  const Kernels kernels = compile_kernels(async_source);
  const Buffer<int> in = buffer<int>(4), out = buffer<int>(8);
  for (int i = 0; i < 4; ++i) in[i] = i + 1;
  kernels.run("two_groups", 1, 1, in, out);
  CHECK(out[0] == 1 && out[1] == 2 && out[2] == 0 && out[3] == 0);  // the first group has landed, zero-filled
  CHECK(out[4] == -1 && out[7] == -1);                              // the second has not
  kernels.run("two_bulk_copies", 1, 1, in, out);
  CHECK(out[0] == -1 && out[1] == 5);  // both land at the wait
}

TEST(tensor_copies) {
  const Kernels kernels = compile_kernels(async_source);
  constexpr int tensor_width = 40, tensor_height = 10, box_x = 16, box_y = 4;
  const Buffer<int> from = buffer<int>(tensor_width * tensor_height), to = buffer<int>(tensor_width * tensor_height),
                    dump = buffer<int>(257);
  for (int i = 0; i < tensor_width * tensor_height; ++i) from[i] = i + 1;
  const auto map = [](const Buffer<int>& tensor) {
    return simgpu::TensorMap{
        simgpu::TensorMap::expected_magic, 3,       4,      2, 128, tensor.address, {tensor_width * 4},
        {tensor_width, tensor_height},     {32, 8}, {1, 1}, 0};
  };
  kernels.run("box", 1, 1, map(from), map(to), box_x, box_y, 1024, dump);
  CHECK(dump[256] == -1);  // nothing lands before the wait
  for (int y = 0; y < 8; ++y)
    for (int x = 0; x < 32; ++x) {
      const bool inside = box_x + x < tensor_width && box_y + y < tensor_height;
      CHECK(dump[y * 32 + (x ^ y * 4)] == (inside ? from[(box_y + y) * tensor_width + box_x + x] : 0));
    }
  for (int i = 0; i < tensor_width * tensor_height; ++i)
    CHECK(to[i] == (i % tensor_width >= box_x && i / tensor_width >= box_y ? from[i] : 0));
  check_fault(Kind::deadlock, "spins", [&] { kernels.run("box", 1, 1, map(from), map(to), box_x, box_y, 2048, dump); });
  check_fault(Kind::misaligned_address, "box",
              [&] { kernels.run("box", 1, 1, map(from), map(to), 1, box_y, 1024, dump); });
}

void check_product(const Buffer<float>& out, int rows) {
  for (int i = 0; i < rows; ++i)
    for (int j = 0; j < 8; ++j) {
      int sum = 0;
      for (int k = 0; k < 16; ++k) sum += (i + k) * (j - k);
      CHECK(out[i * 8 + j] == sum);
    }
}

TEST(matrix_products) {
  const Kernels kernels = compile_kernels(async_source);
  const Buffer<float> small = buffer<float>(16 * 8), large = buffer<float>(64 * 8);
  CHECK(kernels.run("warp_product", 1, 32, small).matrix_flops == 2 * 16 * 8 * 16);
  check_product(small, 16);
  CHECK(kernels.run("group_product", 1, 128, large, false, true).matrix_flops == 2 * 64 * 8 * 16);
  check_product(large, 64);
  check_fault(Kind::race, "changed while", [&] { kernels.run("group_product", 1, 128, large, true, true); });
  check_fault(Kind::race, "wait_group", [&] { kernels.run("group_product", 1, 128, large, false, false); });
  check_fault(Kind::trap, "32 lanes", [&] { kernels.run("warp_product", 1, 16, small); });
}

}  // namespace
