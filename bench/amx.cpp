// bf16 products on AMX beside oneDNN's matmul, on the same matrices. Give both the same number of threads, with
// CUBE_THREADS and OMP_NUM_THREADS. --quick takes the same steps at sizes so small that the times mean nothing.
#include <cstdio>

#ifdef BENCH_HAS_ONEDNN

#include <algorithm>
#include <chrono>
#include <cube/ops.hpp>
#include <dnnl.hpp>
#include <functional>
#include <random>
#include <string_view>
#include <thread>
#include <vector>

namespace {

using namespace cube;
using Tag = dnnl::memory::format_tag;
using Type = dnnl::memory::data_type;

enum class Storage : u8 { k_by_n, n_by_k, packed };

struct Problem {
  i64 m, n, k;
  Storage b;  ///< If it is packed, each side does that beforehand, and cube's product is `linear`.
};

constexpr Problem problems[] = {
    {512, 512, 512, Storage::k_by_n},    {1024, 1024, 1024, Storage::k_by_n}, {4096, 4096, 4096, Storage::k_by_n},
    {1024, 1024, 1024, Storage::n_by_k}, {128, 4096, 4096, Storage::n_by_k},  {128, 4096, 4096, Storage::packed},
    {128, 1536, 576, Storage::packed},   {16, 4096, 4096, Storage::packed},
};

/// Small integers, so that both sides must give exactly the same sums.
std::vector<bf16> random_matrix(i64 count, u32 seed) {
  std::minstd_rand random(seed);
  std::vector<bf16> values(count);
  for (bf16& value : values) value = static_cast<bf16>(static_cast<f32>(random() % 17) - 8);
  return values;
}

/// By the wall clock. The pause lets the other side's threads stop spinning.
double least_seconds(int runs, const std::function<void()>& work) {
  std::this_thread::sleep_for(std::chrono::milliseconds(300));
  double least = 1e300;
  for (int run = 0; run < runs; ++run) {
    const auto start = std::chrono::steady_clock::now();
    work();
    least = std::min(least, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return least;
}

double time_cube(const Device& device, const Problem& problem, int runs, const std::vector<bf16>& a,
                 const std::vector<bf16>& b, std::vector<f32>& sums) {
  const auto [m, n, k, storage] = problem;
  const TensorView<bf16> left = device.upload(a).view({m, k});
  const TensorView<bf16> right =
      storage == Storage::k_by_n ? device.upload(b).view({k, n}) : device.upload(b).view({n, k}).transpose();
  const TensorView<f32> out = device.empty<f32>(m * n).view({m, n});
  const ops::Weights weights(device, n, k, ops::WeightFormat::bf16);
  ops::quantize(right.transpose(), weights);
  const double seconds = least_seconds(runs, [&] {
    problem.b == Storage::packed ? ops::linear(left, weights, out) : ops::matmul(left, right, out);
    device.sync();
  });
  sums = out.download();
  return seconds;
}

double time_onednn(const Problem& problem, int runs, std::vector<bf16>& a, std::vector<bf16>& b,
                   std::vector<f32>& sums) {
  const auto [m, n, k, storage] = problem;
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  dnnl::stream stream(engine);
  const dnnl::memory left({{m, k}, Type::bf16, Tag::ab}, engine, a.data());
  const dnnl::memory out({{m, n}, Type::f32, Tag::ab}, engine, sums.data());
  dnnl::memory given({{k, n}, Type::bf16, storage == Storage::k_by_n ? Tag::ab : Tag::ba}, engine, b.data());
  const dnnl::memory::desc wanted =
      storage == Storage::packed ? dnnl::memory::desc({k, n}, Type::bf16, Tag::any) : given.get_desc();
#if DNNL_VERSION_MAJOR >= 3
  const dnnl::matmul::primitive_desc plan(engine, left.get_desc(), wanted, out.get_desc());
#else
  const dnnl::matmul::primitive_desc plan({left.get_desc(), wanted, out.get_desc()}, engine);
#endif
  dnnl::memory right(plan.weights_desc(), engine);
  dnnl::reorder(given, right).execute(stream, given, right);
  const dnnl::matmul product(plan);
  return least_seconds(runs, [&] {
    product.execute(stream, {{DNNL_ARG_SRC, left}, {DNNL_ARG_WEIGHTS, right}, {DNNL_ARG_DST, out}});
    stream.wait();
  });
}

}  // namespace

int main(int count, char** arguments) try {
  const bool is_quick = count > 1 && std::string_view(arguments[1]) == "--quick";
  const Device device = Device::open("cpu");
  if (!device.target().has_amx()) return std::puts("SKIPPED: it needs a processor with AMX"), 0;
  std::printf("%s\n\n| m × n × k | b | cube, GFLOP/s | oneDNN, GFLOP/s | Ratio |\n|---|---|---|---|---|\n",
              device.description().c_str());
  for (Problem problem : problems) {
    for (i64* const extent : {&problem.m, &problem.n, &problem.k})
      *extent = is_quick ? std::min<i64>(*extent, 64) : *extent;
    const int runs = is_quick ? 1 : 20;
    std::vector<bf16> a = random_matrix(problem.m * problem.k, 1), b = random_matrix(problem.k * problem.n, 2);
    std::vector<f32> ours, theirs(problem.m * problem.n);
    const double own = time_cube(device, problem, runs, a, b, ours), peer = time_onednn(problem, runs, a, b, theirs);
    if (ours != theirs) return std::fputs("cube and oneDNN give different sums\n", stderr), 1;
    constexpr const char* storages[] = {"k by n", "n by k", "packed"};
    const double gigaflop = 2e-9 * static_cast<double>(problem.m * problem.n * problem.k);
    std::printf("| %s | %s | %.0f | %.0f | %.2f |\n",
                detail::text({problem.m, " × ", problem.n, " × ", problem.k}).c_str(),
                storages[static_cast<int>(problem.b)], gigaflop / own, gigaflop / peer, peer / own);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

#else

int main() { std::puts("SKIPPED: it needs oneDNN (libdnnl-dev)"); }

#endif
