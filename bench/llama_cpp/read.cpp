// How often a second some threads can read so many bytes from start to end: the bound on the speed of decoding.
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

int main(int argc, char** argv) {
  using Word = std::uint64_t;
  if (argc != 3) return std::fputs("usage: bench_read BYTES THREADS\n", stderr), 1;
  const std::size_t threads = std::max(std::stoul(argv[2]), 1ul), share = std::stoul(argv[1]) / sizeof(Word) / threads;
  const std::size_t count = share * threads;
  void* const memory = mmap(nullptr, count * sizeof(Word), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return std::perror("bench_read"), 1;
  madvise(memory, count * sizeof(Word), MADV_HUGEPAGE);
  Word* const words = static_cast<Word*>(memory);
  std::fill_n(words, count, 1);

  // A mean over as many reads as the sample's benchmark has steps.
  constexpr int reads = 32;
  std::atomic<Word> total = 0;
  const auto start = std::chrono::steady_clock::now();
  for (int read = 0; read < reads; ++read) {
    std::vector<std::jthread> pool;
    for (std::size_t t = 0; t < threads; ++t)
      pool.emplace_back([&, t] { total += std::accumulate(words + t * share, words + (t + 1) * share, Word{0}); });
  }
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  std::printf("%.2f reads/s\n", reads / seconds.count());
  return total == reads * count ? 0 : 1;
}
