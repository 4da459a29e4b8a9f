// Lesson 4: inline PTX, for the instructions that the language does not reach.
//
// Operands are numbered from %0 in the order in which they are added, and their types choose their registers. A
// fallback says the same in the kernel language, for the cpu and check devices, which cannot run PTX.
#include <cstdio>
#include <cube/cube.hpp>
#include <random>
#include <vector>

using namespace cube;

namespace {

// One output. Each bit of the result is the one that two of the three inputs agree on.
Var<u32> majority(Var<u32> a, Var<u32> b, Var<u32> c) {
  Var<u32> result;
  InlineAsm("lop3.b32 %0, %1, %2, %3, 0xe8;")
      .output(result)
      .input(a)
      .input(b)
      .input(c)
      .pure()   // It has no side effects,
      .nomem()  // and it reads no memory. So it can be merged or dropped like arithmetic.
      .fallback([&] { result = (a & b) | (a & c) | (b & c); })
      .emit();
  return result;
}

// Operands that are both read and written. This adds to a 64-bit number in two words, through the carry flag. The flag
// does not outlive a statement, so both instructions are in one.
void add_with_carry(Var<u32>& low, Var<u32>& high, Var<u32> x) {
  InlineAsm("add.cc.u32 %0, %0, %2; addc.u32 %1, %1, 0;")
      .inout(low)
      .inout(high)
      .input(x)
      .pure()
      .nomem()
      .fallback([&] {
        low += x;
        high += cast<u32>(low < x);
      })
      .emit();
}

// An address as an input, and a vector, which becomes a list of registers. `.cs` marks data that is read only once.
// The index is checked like any other.
Vector<u32, 4> load_streaming(Array<const Vector<u32, 4>> from, Var<usize> i) {
  Vector<u32, 4> loaded;
  InlineAsm("ld.global.cs.v4.u32 %0, [%1];")
      .output(loaded)
      .address(from[i])
      .pure()
      .readonly()  // It reads memory, so it is never merged across a write.
      .fallback([&] { loaded = from[i]; })
      .emit();
  return loaded;
}

// For each four words: the majority of the first three, and the sum of all in two words.
void summarize(Array<const Vector<u32, 4>> words, Tensor<u32> out) {
  const auto i = absolute_pos();
  exit_if(i >= words.size());
  const Vector<u32, 4> four = load_streaming(words, i);
  Var<u32> low, high;
  for (int k = 0; k < four.width(); ++k) add_with_carry(low, high, four[k]);
  out(i, 0) = majority(four[0], four[1], four[2]);
  out(i, 1) = low;
  out(i, 2) = high;
}

const Kernel summarize_kernel{"summarize", summarize};

}  // namespace

int main(int argc, char**) try {
  if (argc > 1) {
    std::fputs("usage: 04_inline_ptx\n", stderr);
    return 2;
  }
  const Device device = Device::open();
  std::printf("device: %s, which runs %s\n", device.name().c_str(),
              device.target().has_ptx() ? "the PTX" : "the fallbacks");

  constexpr std::size_t count = 1000;
  std::vector<u32> words(4 * count);
  std::mt19937 random;
  for (u32& word : words) word = static_cast<u32>(random());

  const TensorView<u32> out = device.empty<u32>(3 * count).view({count, 3});
  device.launch(summarize_kernel, cover_units(count), device.upload(words), out);
  const std::vector<u32> results = out.download();

  for (std::size_t i = 0; i < count; ++i) {
    const u32 *const w = &words[4 * i], *const r = &results[3 * i];
    if (i < 3)
      std::printf("%08x %08x %08x %08x: majority %08x, sum %x%08x\n", w[0], w[1], w[2], w[3], r[0], r[2], r[1]);
    if (r[0] != ((w[0] & w[1]) | (w[2] & (w[0] | w[1]))) ||
        (u64{r[2]} << 32 | r[1]) != u64{w[0]} + w[1] + w[2] + w[3]) {
      std::fprintf(stderr, "04_inline_ptx: the device and the host disagree on row %zu\n", i);
      return 1;
    }
  }
  std::printf("all %zu rows agree with the host\n", count);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "04_inline_ptx: %s\n", error.what());
  return 1;
}
