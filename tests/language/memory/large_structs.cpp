// The copy of a large struct becomes a loop, which must still read all of it before anything overwrites that.
#include <cube/structs.hpp>

#include "support/kernels.hpp"

namespace large_struct_tests {
struct alignas(8) Record {
  cube::u32 tag;
  std::array<cube::u32, 66> a, b;
  cube::u32 sum;

  bool operator==(const Record&) const = default;
};
}  // namespace large_struct_tests
CUBE_STRUCT(large_struct_tests::Record, tag, a, b, sum);

namespace large_struct_tests {
namespace {

using namespace cube;
using namespace testing;

std::vector<Record> numbered(u32 count) {
  std::vector<Record> records(count);
  for (u32 k = 0; k < count; ++k) {
    records[k].tag = records[k].sum = k;
    std::iota(records[k].a.begin(), records[k].a.end(), 1000 * k);
    std::iota(records[k].b.begin(), records[k].b.end(), 1000 * k + 500);
  }
  return records;
}

TEST_CASE("large structs are copied whole, in part and in place") {
  const Kernel kernel{"copies", [](Array<const Record> in, Array<Record> out) {
                        out[0] = in[1];
                        Var<Record> changed = out[2];
                        changed.sum += 7;
                        out[1] = changed;
                        out[2].b = in[0].a;
                        const auto before = out[3];
                        out[3].a[5] = 0;
                        out[4].a = before.a;
                      }};
  const std::vector<Record> in = numbered(2);
  std::vector<Record> expected = numbered(5);
  const Buffer<Record> out = device().upload(expected);
  device().launch(kernel, one_unit, device().upload(in), out);
  expected[0] = in[1];
  (expected[1] = expected[2]).sum += 7;
  expected[2].b = in[0].a;
  expected[4].a = expected[3].a;
  expected[3].a[5] = 0;
  CHECK(out.download() == expected);
}

TEST_CASE("the copy of a large struct is a few lines of code") {
  SKIP_UNLESS(device().name() == "check", "the check device, since one run is enough");
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const Kernel kernel{"copy", [](Array<Record> records) { records[2 * unit_pos()] = records[2 * unit_pos() + 1]; }};
  CHECK(compile(kernel, Target::cuda(90), {}, device().zeros<Record>(2)).source().size() < 4000);
}

}  // namespace
}  // namespace large_struct_tests
