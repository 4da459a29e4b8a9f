// The host's half of `print`: formats the records that kernels have left in a queue, and writes them to stdout.
#pragma once

#include <algorithm>
#include <cstdio>
#include <cube/codegen/spirv/legalize/prints.hpp>
#include <cube/devices/vulkan/memory.hpp>
#include <map>
#include <string>
#include <vector>

namespace cube::detail::vulkan {

/// A format's conversions are %g, %lld and %llu.
inline void append_record(std::string& out, const codegen::spirv::PrintSite& site, const u64* numbers) {
  constexpr int digits_of_g = 6;
  const Scalar* type = site.types.data();
  for (std::size_t i = 0; i < site.format.size(); ++i) {
    if (site.format[i] != '%' || site.format[++i] == '%') {
      out += site.format[i];
      continue;
    }
    i = site.format.find_first_of("gdu", i);
    out += Number::from_bits(*type, canonical(*type, *numbers++)).to_text(digits_of_g);
    ++type;
  }
}

/// Any thread may call it.
class PrintQueue {
 public:
  explicit PrintQueue(Memory& memory) : memory_(memory) {}

  /// Returns the queue's address on the GPU. It keeps the formats for good, since records may outlive their program.
  u64 open_for(u32 program, const std::vector<codegen::spirv::PrintSite>& sites) {
    const std::lock_guard lock(mutex_);
    if (words_ == nullptr) words_ = memory_.zeroed_pinned_words(codegen::spirv::print_queue_words);
    sites_.try_emplace(program, sites);
    return memory_.locate(address_of(words_.load())).on_gpu;
  }

  bool has_records() const { return words_ != nullptr && __atomic_load_n(words_.load(), __ATOMIC_ACQUIRE) != 0; }

  /// Waits for all work, if there are any records. It leaves the queue as zeros.
  void flush(Queue& queue) {
    if (!has_records()) return;
    const std::lock_guard lock(mutex_);
    queue.while_idle([&] { print(words_); });
  }

 private:
  void print(u64* words) const {
    const u64 wanted = words[0] + 1, end = std::min(wanted, codegen::spirv::print_queue_words);
    std::string out;
    for (u64 at = 1; at < end && words[at] != 0;) {
      const codegen::spirv::PrintSite& site = sites_.at(static_cast<u32>(words[at])).at(words[at] >> 32);
      append_record(out, site, &words[at + 1]);
      at += 1 + site.types.size();
    }
    std::fill_n(words, end, 0);
    std::fwrite(out.data(), 1, out.size(), stdout);
    std::fflush(stdout);
    if (wanted > end) {
      print_message({"kernels printed more than ", end,
                     " numbers and lines, and the rest is lost. Print less, or sync more often"});
    }
  }

  Memory& memory_;
  Mutex mutex_;
  std::atomic<u64*> words_ = nullptr;
  std::map<u32, std::vector<codegen::spirv::PrintSite>> sites_;  // by program
};

}  // namespace cube::detail::vulkan
