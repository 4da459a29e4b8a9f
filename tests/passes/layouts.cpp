// The layouts of shared memory and of the launch information.
#include <cube/runtime/launch/pack_info.hpp>

#include "support/ir.hpp"

namespace {

using namespace cube;
using namespace testing;

TEST_CASE("shared arrays are aligned and do not overlap") {
  const ir::Function function = lower_verified(trace_body([](Array<u32>) {
    SharedMemory<u8> bytes(17);
    SharedMemory<Vector<f64, 4>> vectors(2);
    SharedMemory<u32> words(1);
    bytes[0] = 1, vectors[0] = 1, words[0] = 1;
  }));
  std::vector<u32> offsets;
  for (const ir::Node& node : function.nodes()) {
    if (node.op == Op::shared_array) offsets.push_back(node.get<ir::ArrayAttributes>().offset);
  }
  CHECK(offsets == std::vector<u32>{0, 32, 96});
}

const Kernel reads_everything{"k",
                              [](Var<u8> a, Tensor<f64> t, Var<f64> b, Var<i16> c, Var<u8> d, Var<u32> /*unused*/) {
                                t[0] = cast<f64>(a + d + t.stride(0) + t.shape(1) + t.size()) + b + cast<f64>(c);
                              },
                              {.bounds = Bounds::unchecked}};

TEST_CASE("launch information holds what is read: scalars by type, then lengths, then shapes and strides") {
  const TensorView<f64> view = checker().zeros<f64>(30).view({2, 3}, {20, 1});
  const ir::Function function = lower_verified(trace(reads_everything, one_unit, 1, view, 0.5, -2, 3, 4));
  for (const Op op : {Op::scalar, Op::length, Op::shape, Op::stride}) CHECK(count(function, op) == 0);

  struct Info {
    f64 b;
    i16 c;
    u8 a, d;
    u32 length, shape1, stride0;
  } packed{};
  const ir::InfoLayout& layout = function.info_layout;
  REQUIRE(layout.bytes == sizeof packed);
  CHECK(!layout.through_pointer);
  CHECK(!layout.has_report_header);
  const auto pack = [&](const detail::Call& call) {
    plan_launch(call, device().target());
    detail::pack_info(layout, {call.arguments, call.count}, {}, &packed);
  };
  detail::with_call(reads_everything, one_unit, pack, 1, view, 0.5, -2, 3, 4);
  CHECK(packed.b == 0.5);
  CHECK(std::vector<i64>{packed.c, packed.a, packed.d, packed.length, packed.shape1, packed.stride0} ==
        std::vector<i64>{-2, 1, 3, 23, 3, 20});
}

TEST_CASE("launch information goes through a pointer once it does not fit beside the addresses") {
  for (const u32 room : {48, 47}) {
    ir::Function function = trace(reads_everything, one_unit, 1, checker().zeros<f64>(6).view({2, 3}), 0.5, -2, 3, 4);
    lay_out_launch_info(function, room);
    CHECK(function.info_layout.through_pointer == (room < 48));
  }
}

TEST_CASE("only a kernel that can report is told where to") {
  const auto body = [](Array<u32> a) { a[unit_pos()] = 1; };
  CHECK(lower_verified(trace_body(body, Bounds::report)).info_layout.fields[0].offset == sizeof(ir::ReportHeader));
  CHECK(lower_verified(trace_body(body, Bounds::mask)).info_layout.fields[0].offset == 0);
  CHECK(lower_verified(trace_body(body, Bounds::unchecked)).info_layout.bytes == 0);
}

}  // namespace
