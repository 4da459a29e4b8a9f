// Warp-level matrix instructions: mma, wmma, ldmatrix, stmatrix and movmatrix.
#include <cstring>

#include "../memory/access.hpp"
#include "fragment.hpp"

namespace simgpu::ptx {
namespace {

// Decodes the operands d, a, b, c. wmma holds each f16 multiplicand in 8 registers, repeating it to fill them.
Op product(Decoder& d, Shape shape, Type td, Type ta, Type tb, Type tc) {
  Fragment result = Fragment::accumulator(td, shape.m, shape.n), a = Fragment::multiplicand(ta, shape.m, shape.k),
           b = Fragment::multiplicand(tb, shape.n, shape.k), c = Fragment::accumulator(tc, shape.m, shape.n);
  d.require(shape.m % 8 == 0 && shape.n % 8 == 0 && shape.k > 0 && shape.k % (4 * a.run) == 0 && ta.bits == tb.bits);
  const bool saturate = td == s32_type && d.take("satfinite"), repeated = d.opcode() == "wmma" && ta == f16_type;
  d.take("rn");
  result.registers = d.dests(result.register_count());
  for (Fragment* f : {&a, &b, &c})
    f->registers = d.sources(repeated && f != &c ? 8 : f->register_count(), f->register_type());
  return aligned(d, [=](Warp& w) {
    thread_local Matrix x, y, sum;
    a.read(w, x);
    b.read(w, y);
    c.read(w, sum);
    multiply_add(x, y, sum, shape, ta == f64_type, w.grid.counters);
    result.write(w, sum, saturate);
  });
}

Op mma(Decoder& d) {
  d.require(d.choose({"sp", "sp::ordered_metadata", "block_scale"}) < 0);
  const Shape shape = Shape::decode(d);
  d.require(d.must_choose({"row", "col"}) == 0 && d.take("col") && shape.n == 8);
  const Type td = d.type(), ta = d.type(), tb = d.type(), tc = d.type();
  return product(d, shape, td, ta, tb, tc);
}

// wmma.load and wmma.store. They are counted as one request for each contiguous piece that a lane moves.
Op wmma_transfer(Decoder& d, Shape shape, Access access) {
  const int which = d.must_choose({"a", "b", "c", "d"});
  const bool by_rows = (d.must_choose({"row", "col"}) == 0) != (which == 1);  // B is held transposed
  const Type t = d.type();
  d.require(t.bits >= 8);
  Fragment f = which < 2 ? Fragment::multiplicand(t, which ? shape.n : shape.m, shape.k)
                         : Fragment::accumulator(t, shape.m, shape.n);
  const int count = which < 2 && t == f16_type ? 8 : f.register_count();
  if (access == Access::load) f.registers = d.dests(count);
  const Address address = d.address(d.space());
  if (access == Access::store) f.registers = d.sources(count, f.register_type());
  const Row stride = d.remaining() ? d.source(u32_type) : d.builder.constant(by_rows ? f.columns : f.rows);
  const Address piece{address.space, d.builder.sink(), 0, ~u64{0}};
  return aligned(d, [=](Warp& w) {
    const u64 base = address.of(w, 0), bytes = t.bytes(), pitch = u32(w[stride][0]) * bytes;
    for (int lane = 1; lane < warp_lanes; ++lane)
      if (address.of(w, lane) != base || u32(w[stride][lane]) != u32(w[stride][0]))
        w.fault(Fault::Kind::trap, lane, "lanes disagree on a wmma address or stride");
    if (base % std::min<u64>(32, count * f.register_type().bytes()) || pitch % 16)
      w.fault(Fault::Kind::misaligned_address, 0, "misaligned wmma address " + hex(base) + " or stride " + hex(pitch));
    const int step = by_rows ? f.run : 1;
    for (int first = 0; first < f.elements(); first += step) {
      for (int lane = 0; lane < warp_lanes; ++lane) {
        const auto [row, column] = f.position(lane, first);
        w[piece.base][lane] = base + (by_rows ? row * pitch + column * bytes : column * pitch + row * bytes);
      }
      Pointers at;
      request(w, all_lanes, piece, step * bytes, access, at);
      for (int lane = 0; lane < warp_lanes; ++lane)
        for (int i = 0; i < step; ++i) {
          u64 bits = f.get(w, lane, first + i);
          if (access == Access::store) {
            std::memcpy(at[lane] + i * bytes, &bits, bytes);
          } else {
            std::memcpy(&bits, at[lane] + i * bytes, bytes);
            f.set(w, lane, first + i, bits);
          }
        }
    }
    for (int i = f.register_count(); i < count; ++i)
      std::copy_n(w[f.registers[i % f.register_count()]], warp_lanes, w[f.registers[i]]);
  });
}

Op wmma(Decoder& d) {
  const Shape shape = Shape::decode(d);
  if (d.take("load")) return wmma_transfer(d, shape, Access::load);
  if (d.take("store")) return wmma_transfer(d, shape, Access::store);
  d.require(d.take("mma"));
  d.ignore({"row", "col"});
  const Type td = d.type(), second = d.type();
  if (!d.peek_type()) return product(d, shape, td, f16_type, f16_type, second);
  const Type tb = d.type(), tc = d.type();
  return product(d, shape, td, second, tb, tc);
}

// Where half `half` of a lane's register lies in an 8x8 matrix of 16-bit elements.
std::pair<int, int> place(int lane, int half, bool transposed) {
  const int row = lane / 4, column = lane % 4 * 2 + half;
  return transposed ? std::pair(column, row) : std::pair(row, column);
}

void require_8x8(Decoder& d) { d.require(d.take("m8n8") && d.take("b16")); }

// ldmatrix and stmatrix. Lane 8i + r gives the address of row r of matrix i.
Op transfer_matrices(Decoder& d) {
  require_8x8(d);
  const Access access = d.opcode() == "ldmatrix" ? Access::load : Access::store;
  const int count = 1 << d.must_choose({"x1", "x2", "x4"});
  const bool transposed = d.take("trans");
  std::vector<Row> registers;
  if (access == Access::load) registers = d.dests(count);
  const Address address = d.address(d.space());
  if (access == Access::store) registers = d.sources(count, u32_type);
  return aligned(d, [=](Warp& w) {
    const Mask lanes = Mask(low_bits(8 * count));
    if (address.space != Space::shared)
      for_lanes(lanes, [&](int lane) { shared_address(w, lane, address, 16, 16, access); });
    Pointers rows;
    request(w, lanes, address, 16, access, rows);
    for (int i = 0; i < count; ++i) {
      auto* words = reinterpret_cast<std::byte*>(w[registers[i]]);
      for (int lane = 0; lane < warp_lanes; ++lane)
        for (int half = 0; half < 2; ++half) {
          const auto [row, column] = place(lane, half, transposed);
          std::byte *held = words + lane * sizeof(u64) + 2 * half, *stored = rows[8 * i + row] + 2 * column;
          if (access == Access::load)
            std::memcpy(held, stored, 2);
          else
            std::memcpy(stored, held, 2);
        }
    }
  });
}

Op movmatrix(Decoder& d) {
  require_8x8(d);
  d.require(d.take("trans"));
  const Row dest = d.dest(), source = d.source(u32_type);
  return aligned(d, [=](Warp& w) {
    std::array<u64, warp_lanes> result{};
    for (int lane = 0; lane < warp_lanes; ++lane)
      for (int half = 0; half < 2; ++half) {
        const auto [row, column] = place(lane, half, true);
        result[lane] |= (w[source][row * 4 + column / 2] >> column % 2 * 16 & 0xFFFF) << 16 * half;
      }
    std::copy(result.begin(), result.end(), w[dest]);
  });
}

}  // namespace

Opcodes matrix_opcodes() {
  return {{"mma", mma},
          {"wmma", wmma},
          {"ldmatrix", transfer_matrices},
          {"stmatrix", transfer_matrices},
          {"movmatrix", movmatrix}};
}

}  // namespace simgpu::ptx
