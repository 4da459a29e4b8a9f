// The verifier and the builder refuse each kind of malformed function, and the printer shows a well-formed one.
#include "support/ir.hpp"

namespace {

using namespace cube;
using namespace testing;

template <class Damage>
void check_refused(const char* complaint, const Damage& damage) {
  Workbench bench;
  damage(bench, bench.builder);
  check_error<ir::InternalError>([&] { verify(bench.finish()); }, {complaint});
}

ir::Node& add_branch(Workbench& bench, ir::Span<ir::Type> results = {}) {
  return bench.builder.add(Op::if_, {bench.builder.cast(bench.unit, Scalar::boolean)}, {}, results);
}

TEST_CASE("the verifier names each kind of fault") {
  check_refused("add breaks its type rule", [](Workbench& bench, ir::Builder& builder) {
    builder.add(Op::add, {bench.unit, bench.unit}).operands[1] = builder.zero(ir::Type::of(Scalar::f32));
  });
  check_refused("less breaks its type rule", [](Workbench& bench, ir::Builder& builder) {
    builder.add(Op::sub, {bench.unit, bench.unit}).op = Op::less;
  });
  check_refused("not in scope", [](Workbench& bench, ir::Builder& builder) {
    ir::Node& node = builder.add(Op::neg, {bench.unit});
    node.operands[0] = node.result();
  });
  check_refused("not in scope", [](Workbench& bench, ir::Builder& builder) {
    ir::Node& branch = add_branch(bench);
    builder.region = builder.add_region(branch);
    const ir::Value inner = builder.value(Op::neg, {bench.unit});
    builder.add(Op::yield, {});
    builder.region = ir::Function::body;
    builder.terminate(builder.add_region(branch), Op::yield);
    builder.add(Op::neg, {inner});
  });
  check_refused("is a terminator", [](Workbench&, ir::Builder& builder) { builder.add(Op::exit, {}); });
  check_refused("wrong number of regions", [](Workbench& bench, ir::Builder&) { add_branch(bench); });
  check_refused("has no terminator",
                [](Workbench&, ir::Builder& builder) { builder.add_region(builder.add(Op::loop, {})); });
  check_refused("nowhere to go", [](Workbench& bench, ir::Builder& builder) {
    ir::Node& branch = add_branch(bench);
    for (int arm = 0; arm < 2; ++arm) builder.terminate(builder.add_region(branch), Op::break_);
  });
  check_refused("does not pass what its target expects", [](Workbench& bench, ir::Builder& builder) {
    ir::Node& branch = add_branch(bench, {Workbench::word});
    for (int arm = 0; arm < 2; ++arm) builder.terminate(builder.add_region(branch), Op::yield);
  });
  check_refused("case without labels", [](Workbench& bench, ir::Builder& builder) {
    ir::Node& multiway = builder.add(Op::switch_, {bench.unit});
    for (int arm = 0; arm < 2; ++arm) builder.terminate(builder.add_region(multiway), Op::yield);
  });
  check_refused("does not match the kernel's parameters", [](Workbench&, ir::Builder& builder) {
    builder.value(Op::shape, Workbench::word, {}, ir::ArgumentAttributes{.axis = 1});
  });
  check_refused("text that does not exist", [](Workbench&, ir::Builder& builder) { builder.add(Op::assembly, {}); });
}

TEST_CASE("the builder refuses an ill-typed op at once") {
  Workbench bench;
  check_error<ir::InternalError>([&] { bench.builder.add(Op::sqrt, {bench.unit}); }, {"sqrt(u32)"});
  check_error<ir::InternalError>([&] { bench.builder.add(Op::add, {bench.unit}); }, {"add(u32)"});
  check_error<ir::InternalError>([&] { bench.builder.add(Op::load, {bench.unit}); }, {"load(u32)"});
}

TEST_CASE("attributes of the wrong family are refused by the builder, by the verifier and when they are read") {
  const ir::AtomicAttributes acquire{.order = Order::acquire, .scope = Scope::device};
  Workbench bench;
  check_error<ir::InternalError>([&] { bench.builder.add(Op::sync_cube, {}, acquire); },
                                 {"sync_cube takes attributes of the family sync, not atomic"});
  check_error<ir::InternalError>([&] { bench.builder.add(Op::neg, {bench.unit}, acquire); },
                                 {"neg takes attributes of the family none, not atomic"});
  check_refused("fence has attributes of the wrong family",
                [](Workbench&, ir::Builder& builder) { builder.add(Op::fence, {}).attributes = ir::AxisAttributes{}; });

  ir::Node& fence = bench.builder.add(Op::fence, {}, acquire);
  CHECK(fence.get<ir::AtomicAttributes>().order == Order::acquire);
  check_error<ir::InternalError>([&] { fence.get<ir::LoopAttributes>(); }, {"family atomic are read as loop"});
  check_error<ir::InternalError>([&] { fence.attributes.set(&ir::AxisAttributes::axis, 1); },
                                 {"family atomic are read as axis"});
  CHECK(to_text(bench.finish()).find("fence [order acquire, scope device]\n") != std::string::npos);
}

TEST_CASE("attributes are equal if their families and members are") {
  Workbench bench;
  ir::Attributes attributes = bench.builder.add(Op::loop, {}).attributes;
  CHECK((attributes == ir::LoopAttributes{}));
  CHECK((attributes != ir::BranchAttributes{}));
  attributes.set(&ir::LoopAttributes::unroll, 4);
  CHECK((attributes != ir::LoopAttributes{}));
  CHECK((attributes == ir::LoopAttributes{.unroll = 4}));
}

TEST_CASE("constants are the same only if their types and bits are") {
  Workbench bench;
  const ir::Type real = ir::Type::of(Scalar::f32);
  CHECK(bench.builder.constant(real, 0x7fc00000) == bench.builder.constant(real, 0x7fc00000));
  CHECK(bench.builder.constant(real, 0) != bench.builder.constant(real, 0x80000000));
  CHECK(bench.builder.constant(real, 0) != bench.number(0));
}

TEST_CASE("the printer shows types, attributes and regions") {
  const ir::Function function = lower_verified(trace_body<f32>([](Array<f32> a) {
    Var<f32> sum;
    for (auto i : range(a.size()).unroll(2)) sum += a[i];
    a[unit_pos()] = sum * -0.5;
  }));
  CHECK(to_text(function) == R"(kernel "k"(array f32) {
  %0: pointer<global f32> = buffer
  %1: u32 = info
  %2: f32 = for 0:u32, %1, 1:u32, 0:f32 [unroll 2, plain_step] (%3: u32, %4: f32) {
    %5: pointer<global f32> = offset %0, %3
    %6: f32 = load %5
    %7: f32 = add %4, %6
    continue %7
  }
  %8: u32 = unit_index
  %9: pointer<global f32> = offset %0, %8
  %10: f32 = mul %2, -0.5:f32
  store %9, %10
  exit
}
)");
}

}  // namespace
