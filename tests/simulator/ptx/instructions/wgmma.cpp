// wgmma. Each warp computes its 16 rows as soon as it issues the instruction. The shared memory it read must then
// stay unchanged until a wgmma.wait_group covers the instruction, or the launch faults with a race.
#include <cstring>

#include "../memory/access.hpp"
#include "fragment.hpp"

namespace simgpu::ptx {
namespace {

constexpr int warps_per_group = 4, rows_per_warp = 16, chunk_bytes = 16;

// A matrix in shared memory, as its descriptor gives it.
struct SharedMatrix {
  u32 start, leading, stride, swizzle;  // in bytes; a swizzle of 16 is none

  SharedMatrix(const Warp& w, Row descriptor) {
    const u64 bits = w[descriptor][0];
    for (int lane = 1; lane < warp_lanes; ++lane)
      if (w[descriptor][lane] != bits) w.fault(Fault::Kind::trap, lane, "lanes disagree on a wgmma matrix descriptor");
    if (bits >> 49 & 7) w.fault(Fault::Kind::unsupported, 0, "unsupported base offset in a wgmma matrix descriptor");
    const auto field = [&](int shift) { return u32(bits >> shift & 0x3FFF) << 4; };
    start = field(0);
    leading = field(16);
    stride = field(32);
    swizzle = bits >> 62 ? 256 >> (bits >> 62) : chunk_bytes;
  }

  // `line` counts along the strided dimension, and `byte` along the contiguous one.
  u32 address(u32 line, u32 byte, bool k_major) const {
    const bool swapped = !k_major && swizzle == chunk_bytes;
    const u32 at = start + line % 8 * swizzle + line / 8 * (swapped ? leading : stride) + byte % swizzle +
                   byte / swizzle * (swapped ? stride : leading);
    return at ^ (at >> 3 & (swizzle - chunk_bytes));
  }
};

struct Multiplicand {
  Fragment fragment;  // without registers if it is in shared memory
  Row descriptor = no_row;
  bool negated = false, k_major = true;

  void read(Warp& w, int first_row, Matrix& matrix, std::vector<SharedChunk>& reads) const {
    if (descriptor == no_row)
      fragment.read(w, matrix);
    else
      read_shared(w, first_row, matrix, reads);
    if (negated)
      for (double& value : matrix) value = -value;
  }

  void read_shared(Warp& w, int first_row, Matrix& matrix, std::vector<SharedChunk>& reads) const {
    const SharedMatrix layout(w, descriptor);
    const int bytes = int(fragment.type.bytes()), per_chunk = chunk_bytes / bytes, depth = fragment.columns;
    matrix.resize(fragment.rows * depth);
    for (int row = 0; row < fragment.rows; row += k_major ? 1 : per_chunk)
      for (int k = 0; k < depth; k += k_major ? per_chunk : 1) {
        const u32 at = k_major ? layout.address(first_row + row, k * bytes, true)
                               : layout.address(k, (first_row + row) * bytes, false);
        SharedChunk& chunk = reads.emplace_back(SharedChunk{at, chunk_bytes, {}});
        std::memcpy(chunk.data.data(), locate(w, 0, Space::shared, at, chunk_bytes, chunk_bytes, Access::load),
                    chunk_bytes);
        for (int i = 0; i < per_chunk; ++i) {
          u64 bits = 0;
          for (int b = 0; b < bytes; ++b) bits |= u64(chunk.data[i * bytes + b]) << 8 * b;
          matrix[row * depth + k + i * (k_major ? 1 : depth)] = element_value(bits, fragment.type);
        }
      }
  }
};

void require_whole_group(const Warp& w) {
  if ((w.index | (warps_per_group - 1)) >= int(w.block.warps.size()))
    w.fault(Fault::Kind::trap, 0, "wgmma in an incomplete warpgroup");
}

Op mma_async(Decoder& d) {
  d.require(!d.take("sp"));
  const Shape shape = Shape::decode(d);
  const Type td = d.type(), ta = d.type(), tb = d.type();
  d.require(shape.m == 64 && shape.n % 8 == 0 && shape.k * ta.bits == 256 && ta.bits == tb.bits);
  const bool saturate = d.take("satfinite");
  Fragment sum = Fragment::accumulator(td, rows_per_warp, shape.n);
  Multiplicand a{Fragment::multiplicand(ta, rows_per_warp, shape.k)}, b{Fragment::multiplicand(tb, shape.n, shape.k)};
  sum.registers = d.dests(sum.register_count());
  if (d.peek().kind == Operand::vector)
    a.fragment.registers = d.sources(a.fragment.register_count(), u32_type);
  else
    a.descriptor = d.source(u64_type);
  b.descriptor = d.source(u64_type);
  const Predicate accumulate = d.predicate();
  if (ta.is_float()) {
    a.negated = s64(d.immediate()) < 0;
    b.negated = s64(d.immediate()) < 0;
  }
  if (ta.is_half()) {
    a.k_major = a.descriptor == no_row || !d.immediate();
    b.k_major = !d.immediate();
  }

  return aligned(d, [=](Warp& w) {
    require_whole_group(w);
    if (!w.wgmma_fenced) w.fault(Fault::Kind::race, 0, "wgmma.mma_async with no wgmma.fence before it");
    thread_local Matrix x, y, z;
    std::vector<SharedChunk> reads;
    a.read(w, w.index % warps_per_group * rows_per_warp, x, reads);
    b.read(w, 0, y, reads);
    if (accumulate.of(w, 0))
      sum.read(w, z);
    else
      z.assign(rows_per_warp * shape.n, 0);
    multiply_add(x, y, z, {rows_per_warp, shape.n, shape.k}, false, w.grid.counters);
    sum.write(w, z, saturate);
    w.wgmma_reads.add(std::move(reads));
  });
}

// A group is complete only when all four warps have issued it.
void wait_group(Warp& w, u64 allowed) {
  require_whole_group(w);
  const u64 needed = w.wgmma_reads.all_but(allowed);
  const int first = w.index & ~(warps_per_group - 1);
  for (int i = first; i < first + warps_per_group; ++i)
    if (w.block.warps[i].wgmma_reads.committed < needed) return w.retry(all_lanes);
  for (int i = first; i < first + warps_per_group; ++i)
    w.block.warps[i].wgmma_reads.complete_before(needed, [&](const std::vector<SharedChunk>& reads) {
      for (const SharedChunk& chunk : reads)
        if (std::memcmp(&w.block.shared[chunk.address], chunk.data.data(), chunk_bytes) != 0)
          w.fault(Fault::Kind::race, 0,
                  "shared memory at " + hex(chunk.address) + " changed while wgmma was reading it");
    });
}

Op wgmma(Decoder& d) {
  if (d.builder.program.target != "sm_90a") d.invalid("needs .target sm_90a");
  if (d.take("mma_async")) return mma_async(d);
  if (d.take("fence")) return aligned(d, [](Warp& w) { w.wgmma_fenced = true; });
  if (d.take("commit_group"))
    return aligned(d, [](Warp& w) {
      ++w.wgmma_reads.committed;
      ++w.grid.epoch;
    });
  d.require(d.take("wait_group"));
  return aligned(d, [allowed = d.immediate()](Warp& w) { wait_group(w, allowed); });
}

}  // namespace

Opcodes wgmma_opcodes() { return {{"wgmma", wgmma}}; }

}  // namespace simgpu::ptx
