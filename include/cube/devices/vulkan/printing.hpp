// Formats the records that kernels have left in the print queue, and writes them to stdout.
#pragma once

#include <algorithm>
#include <cstdio>
#include <cube/devices/vulkan/program.hpp>
#include <memory>
#include <string>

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

/// No kernel may be running. It leaves the queue as zeros.
inline void print_queued(u64* queue, ProgramTable& programs) {
  const u64 wanted = queue[0] + 1, end = std::min(wanted, codegen::spirv::print_queue_words);
  std::string out;
  for (u64 at = 1; at < end && queue[at] != 0;) {
    const std::shared_ptr<Program> program = programs.find(static_cast<u32>(queue[at]));
    if (program == nullptr) break;
    const codegen::spirv::PrintSite& site = static_cast<VulkanProgram&>(*program).print_sites.at(queue[at] >> 32);
    append_record(out, site, &queue[at + 1]);
    at += 1 + site.types.size();
  }
  std::fill_n(queue, end, 0);
  std::fwrite(out.data(), 1, out.size(), stdout);
  std::fflush(stdout);
  if (wanted > end)
    print_message({"kernels printed more than ", end,
                   " numbers and lines, and the rest is lost. Print less, or sync more often"});
}

}  // namespace cube::detail::vulkan
