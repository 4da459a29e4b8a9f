// How many times per second some threads can read a given number of bytes, which bounds the speed of decoding.
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

using Word = std::uint64_t;

/// Reads several parts of the words side by side, a cache line at a time. Some processors prefetch several faster.
template <std::size_t streams>
Word sum(const Word* words, std::size_t count) {
  using Half [[gnu::vector_size(32)]] = Word;
  const auto* const halves = reinterpret_cast<const Half*>(words);
  const std::size_t part = count / 4 / streams;
  Half total{};
  for (std::size_t i = 0; i < part; i += 2) {
    for (std::size_t k = 0; k < streams; ++k) total += halves[k * part + i] + halves[k * part + i + 1];
  }
  return total[0] + total[1] + total[2] + total[3];
}

int main(int argc, char** argv) {
  if (argc != 3) return std::fputs("usage: bench_read BYTES THREADS\n", stderr), 1;
  const std::size_t threads = std::max(std::stoul(argv[2]), 1ul),
                    share = std::stoul(argv[1]) / sizeof(Word) / threads / 32 * 32;
  const std::size_t count = share * threads;
  void* const memory = mmap(nullptr, count * sizeof(Word), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return std::perror("bench_read"), 1;
  madvise(memory, count * sizeof(Word), MADV_HUGEPAGE);
  Word* const words = static_cast<Word*>(memory);
  std::fill_n(words, count, 1);

  // A mean over as many reads as the sample's benchmark has steps.
  constexpr int reads = 32;
  std::atomic<Word> total = 0;
  double fastest = 0;
  for (const auto reader : {sum<1>, sum<4>}) {
    const auto start = std::chrono::steady_clock::now();
    for (int read = 0; read < reads; ++read) {
      std::vector<std::jthread> pool;
      for (std::size_t t = 1; t < threads; ++t)
        pool.emplace_back([&, t] { total += reader(words + t * share, share); });
      total += reader(words, share);
    }
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    fastest = std::max(fastest, reads / seconds.count());
  }
  std::printf("%.2f reads/s\n", fastest);
  return total == count * reads * 2 ? 0 : 1;
}
