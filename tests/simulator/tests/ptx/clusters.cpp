// Clusters: their barrier, distributed shared memory, remote mbarriers and multicast, and the misuses of each.
#include "helpers.hpp"

using namespace test;

namespace {

constexpr const char* cluster_source = R"(
#define KERNEL extern "C" __global__ void __cluster_dims__(4, 1, 1)
#define PTX(text, ...) asm volatile(text : __VA_ARGS__ : "memory")
__device__ unsigned shared(const void* p) { return __cvta_generic_to_shared(p); }
__device__ void sync_cluster() { PTX("barrier.cluster.arrive; barrier.cluster.wait;", :); }
__device__ unsigned rank() { unsigned r; asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(r)); return r; }
__device__ unsigned mapped(const void* p, unsigned to) {
  unsigned a; asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(a) : "r"(shared(p)), "r"(to)); return a;
}
template <class T> __device__ T* generic(T* p, unsigned to) { T* a; asm("mapa.u64 %0, %1, %2;" : "=l"(a) : "l"(p), "r"(to)); return a; }
__device__ void wait(unsigned barrier) {
  PTX("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra again; }", : "r"(barrier));
}

// Each block adds to all, and reads its neighbour's sum.
KERNEL ring(unsigned* out, bool first_sync, bool last_sync) {
  __shared__ unsigned sum;
  sum = 100 * blockIdx.x;
  if (first_sync) sync_cluster();
  atomicAdd(generic(&sum, threadIdx.x), rank() + 1);
  sync_cluster();
  unsigned* own = out + 4 * blockIdx.x;
  const unsigned next = mapped(&sum, (rank() + 1) % 4);
  PTX("ld.shared::cluster.u32 %0, [%1];", "=r"(own[0]) : "r"(next));
  PTX("getctarank.shared::cluster.u32 %0, %1;", "=r"(own[1]) : "r"(next));
  PTX("mov.u32 %0, %%clusterid.x; mov.u32 %1, %%nclusterid.x;", "=r"(own[2]), "=r"(own[3]) :);
  if (last_sync) sync_cluster();
}

// Block 0 sends 16 bytes to the blocks of `mask`, which then arrive at its second barrier.
KERNEL broadcast(const int* in, int* out, unsigned short mask, bool waits) {
  __shared__ alignas(16) int tile[4];
  __shared__ unsigned long long landed, done;
  tile[0] = 0;
  PTX("mbarrier.init.shared.b64 [%0], 1; mbarrier.init.shared.b64 [%1], %2;", : "r"(shared(&landed)), "r"(shared(&done)), "r"(__popc(mask)));
  sync_cluster();
  if (rank() == 0)
    PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], 16, [%2], %3;",
        : "r"(shared(tile)), "l"(in), "r"(shared(&landed)), "h"(mask));
  if (mask >> rank() & 1) {
    PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 16;", : "r"(shared(&landed)));
    if (waits) wait(shared(&landed));
    PTX("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];", : "r"(mapped(&done, 0)));
  }
  if (rank() == 0) wait(shared(&done));
  out[blockIdx.x] = tile[0];
}

KERNEL misuse(int which) {
  __shared__ alignas(16) unsigned long long words[4];
  PTX("mbarrier.init.shared.b64 [%0], 1;", : "r"(shared(words)));
  sync_cluster();
  const unsigned other = mapped(words, rank() ^ 1);
  if (which == 0) PTX("st.shared.u32 [%0], 1;", : "r"(other));
  if (which == 1) PTX("{ .reg .pred p; mbarrier.test_wait.parity.b64 p, [%0], 0; }", : "l"(generic(words, rank() ^ 1)));
  if (which == 2) PTX("st.shared::cluster.u32 [%0], 1;", : "r"(mapped(words, 4)));
  if (which == 3) PTX("barrier.cluster.arrive; barrier.cluster.arrive;", :);
  if (which == 4) PTX("barrier.cluster.wait;", :);
  if (which == 5)
    PTX("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%0], [%1], 16, [%2];",
        : "r"(other + 16), "r"(shared(words + 2)), "r"(shared(words)));
  if (which == 6 && rank() == 2) return;  // which is allowed
  sync_cluster();
}
)";

TEST(clusters) {
  const Kernels kernels = compile_kernels(cluster_source);
  const Buffer<u32> out = buffer<u32>(32), in = buffer<u32>(4);
  in[0] = 7;
  for (const int seed : {1, 2, 0}) {
    set_seed(seed);
    kernels.run("ring", 8, 4, out, true, true);
    for (u32 block = 0; block < 8; ++block) {
      const u32 next = (block + 1) % 4;
      CHECK(out[4 * block] == 100 * (block / 4 * 4 + next) + 10 && out[4 * block + 1] == next);
      CHECK(out[4 * block + 2] == block / 4 && out[4 * block + 3] == 2);
    }
    kernels.run("broadcast", 4, 1, in, out, std::uint16_t{0b1010}, true);
    CHECK(out[0] == 0 && out[1] == 7 && out[2] == 0 && out[3] == 7);
  }
  check_fault(Kind::illegal_address, "not started", [&] { kernels.run("ring", 4, 4, out, false, true); });
  check_fault(Kind::illegal_address, "has exited", [&] { kernels.run("ring", 4, 4, out, true, false); });
  const auto broadcast = [&](std::uint16_t mask, bool waits) { kernels.run("broadcast", 4, 1, in, out, mask, waits); };
  check_fault(Kind::illegal_address, "outside the cluster", [&] { broadcast(0b10000, true); });
  check_fault(Kind::illegal_address, "may still write", [&] { broadcast(0b10, false); });

  check_fault(Kind::illegal_address, "out-of-range shared store", [&] { kernels.run("misuse", 4, 1, 0); });
  check_fault(Kind::illegal_address, "of the executing block", [&] { kernels.run("misuse", 4, 1, 1); });
  check_fault(Kind::illegal_address, "outside the cluster", [&] { kernels.run("misuse", 4, 1, 2); });
  check_fault(Kind::trap, "second arrival", [&] { kernels.run("misuse", 4, 1, 3); });
  check_fault(Kind::deadlock, "without an arrival", [&] { kernels.run("misuse", 4, 1, 4); });
  check_fault(Kind::illegal_address, "block of its destination", [&] { kernels.run("misuse", 4, 1, 5); });
  CHECK(kernels.run("misuse", 4, 1, 6).barriers == 7);
}

}  // namespace
