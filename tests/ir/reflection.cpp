// Reflection: every op can be taken apart and rebuilt, and says what it does to memory.
#include <cube/lang/tensor_cores/amx.hpp>
#include <cube/tensor_cores.hpp>
#include <cube/tiles.hpp>
#include <set>

#include "support/ir.hpp"

namespace {

using namespace cube;
using namespace testing;

/// Adds one of every lane-wise op, on the first of u32, f32 and bool that its rule accepts.
void add_arithmetic(Workbench& bench) {
  ir::Builder& builder = bench.builder;
  const ir::Value word = bench.unit, real = builder.cast(word, Scalar::f32), exponent = builder.cast(word, Scalar::i32);
  for (std::size_t code = 0; code < ir::op_count; ++code) {
    const auto op = static_cast<Op>(code);
    if (!info(op).is_lane_wise()) continue;
    std::vector<ir::Value> operands(info(op).operands.size(), info(op).domain == ir::Domain::real ? real : word);
    if (op == Op::ldexp) operands[1] = exponent;
    if (op == Op::select) operands[0] = builder.cast(word, Scalar::boolean);
    builder.add(op, operands, {}, {ir::Type::of(Scalar::i32)});
  }
}

/// A trace that holds the ops that only the language or the passes make.
ir::Function kitchen_sink() {
  const Kernel kernel{"sink", [](Tensor<Vector<u32, 2>> t, Var<u32> n) {
                        SharedMemory<u32> shared(4);
                        LocalArray<u32> local(4);
                        Vector<u32, 2> v{n, cube_count_x()};
                        v[n] = cube_pos_x();
                        for (auto i : range(n)) v += shared[i] + local.slice(n, 2)[0];
                        loop([&] { switch_(n).case_(1, [&] { break_(); }).default_([&] { t(n)[1] = v[0]; }); });
                        InlineAsm("mov.u32 %0, %1;").output(shared[0]).input(t.size()).emit();
                        if_(n > 0, [&] { sync_plane(); });
                        atomic_store(shared[0], atomic_load(shared[1]) + atomic_add(shared[2], 1));
                        atomic_compare_exchange(shared[3], plane_sum(n), plane_shuffle(n, 1));
                        if_(plane_any(n > 1), [&] { fence(), print("{}", n); });
                        if_(unit_pos() < n, [] { sync_cube(); });
                        reinterpret<Vector<u32, 4>>(t)[0] = ConstantArray{1u, 2u}[cube_pos() % n];
                      }};
  return trace(kernel, {.cubes = 2, .units = 2}, checker().zeros<u32>(4), 1);
}

ir::Function tensor_ops() {
  const Kernel kernel{"tiles", [](Tensor<f16> t) {
                        const SharedTile<f16> tile(64, 16);
                        const Barriers landed(1, 1);
                        Fragment<Role::a, f16> a(16, 16);
                        Fragment<Role::sum, f32> sum(16, 64);
                        copy_async(tile, t, {0, 0});
                        load_tile_async(tile, t, {0, 0}, landed[0]);
                        landed[0].arrive();
                        landed[0].wait(0);
                        a.load(tile.part({16, 16}, 0, 0));
                        a.store(tile.part({16, 16}, 1, 0));
                        multiply_add(a, Fragment<Role::b, f16>(16, 64), sum);
                        multiply_add_async(a, tile.transpose(), sum);
                        multiply_add_async(tile, tile.transpose(), sum);
                        wait_for_multiplies();
                        NamedBarrier(0, 32).sync();
                        shrink_registers(40);
                        in_cube(SharedMemory<u32>(1), 1)[0] = 1;
                        landed[0].arrive_in(1);
                        store_tile_async(tile, t, {0, 0});
                      }};
  return trace(kernel, {.cubes = 2, .units = 128, .cluster = 2}, checker().zeros<f16>(64).view({8, 8}));
}

/// The ops on whole tiles exist only in a trace that is not finished yet.
ir::Function whole_tile_ops() {
  const Kernel kernel{"whole_tiles", [](Tensor<f32> t) {
                        using namespace tiles;
                        const Tile<f32> x = load(t, {0, 0}, {8, 8}) + cast<f32>(row_indices(8));
                        store(t, {0, 0}, row_inclusive_sum(dot(x, transpose(x))) * tile_sum(x));
                      }};
  std::optional<ir::Function> raw;
  const auto record = [&](const detail::Call& call) {
    raw.emplace(signature_of(call, plan_launch(call, checker().target()).geometry, checker().target()));
    detail::record_into(*raw, nullptr, [&] { call.kernel.run_lambda(call.arguments); });
  };
  detail::with_call(kernel, {}, record, checker().zeros<f32>(64).view({8, 8}));
  return ir::remove_dead_code(ir::slots_to_ssa(*raw));
}

ir::Function amx_product() {
  const Kernel kernel{"amx", [] {
                        const SharedMemory<u32> words(512);
                        amx_multiply(SharedMemory<f32>(1024), words, words, words, 16, 1, false);
                      }};
  std::optional<ir::Function> traced;
  const auto keep = [&](const detail::Call& call) {
    traced = trace_call(call, plan_launch(call, checker().target()).geometry, checker().target());
  };
  detail::with_call(kernel, {}, keep);
  return std::move(*traced);
}

/// The ops that are made only for a Vulkan device.
ir::Function vulkan_ops() {
  const ir::Type word = ir::Type::of(ir::Scalar::u32);
  ir::Signature signature{.name = "vulkan"};
  signature.parameters.push_back({.kind = ir::ParameterKind::array, .type = word});
  ir::Function function(signature);
  ir::Builder builder(function);
  const ir::Value global = builder.value(Op::buffer, word.pointer_in(ir::Space::global));
  builder.value(Op::pointer_or, {global, global, builder.constant(ir::boolean, 1)});
  const ir::Value shared =
      builder.value(Op::shared_array, word.pointer_in(ir::Space::shared), {}, ir::ArrayAttributes{.length = 256});
  const ir::SharedOperand operand{.panel_rows = 8, .swizzle = 16};
  builder.add(Op::block_dot, {shared, shared, shared}, ir::BlockDotAttributes{operand, operand, 1, 1, 1});
  builder.add(Op::exit, {});
  return function;
}

TEST_CASE("every op is taken apart and rebuilt") {
  Workbench bench;
  add_arithmetic(bench);
  bench.finish();
  const ir::Function traced = kitchen_sink(), lowered = lower_verified(traced);

  const ir::Function divided = replace_invariant_division(traced), fragments = tensor_ops(), amx = amx_product();
  const ir::Function whole = whole_tile_ops(), vulkan = vulkan_ops();
  ir::Function calls({.name = "calls"});
  detail::record_into(calls, nullptr, [] {
    const Function noisy{"noisy", [](Var<u32> x) {
                           for (int k = 0; k < 300; ++k) print("{}", x);
                           return_();
                         }};
    for (int k = 0; k < 20; ++k) noisy(unit_pos());
  });
  const ir::Function resolved = resolve_calls(calls);

  std::set<Op> seen;
  // A raw trace may have nodes after a terminator, which the verifier and the rewriter do not keep.
  for (const ir::Node& node : calls.nodes()) seen.insert(node.op);
  for (const ir::Function* function : {&std::as_const(bench.function), &traced, &divided, &lowered, &fragments, &amx,
                                       &whole, &vulkan, &resolved, &subroutines_of(resolved)[0]}) {
    for (const ir::Node& node : function->nodes()) seen.insert(node.op);
    // The rewriter knows no opcode: it reads each node's opcode and operands, and rebuilds it from them.
    const ir::Function rebuilt = ir::Rewriter(*function).run();
    verify(rebuilt);
    CHECK(to_text(rebuilt) == to_text(*function));
  }
  for (std::size_t code = 0; code < ir::op_count; ++code) {
    CHECK_MESSAGE(seen.contains(static_cast<Op>(code)), std::string(info(static_cast<Op>(code)).name), " was left out");
  }
}

TEST_CASE("operands can be rewritten, in place or by rebuilding") {
  Workbench bench;
  ir::Node& sum = bench.builder.add(Op::add, {bench.unit, bench.number(1)});
  sum.operands[1] = bench.number(2);
  const ir::Node& other = rebuild(bench.builder, bench.function, sum, {sum.result(), sum.result()});
  CHECK(other.op == Op::add);
  CHECK(to_text(bench.finish()).find("%2: u32 = add %1, 2:u32\n  %3: u32 = add %2, %2\n") != std::string::npos);
}

TEST_CASE("a pointer given for a value operand is loaded, and one for a pointer operand is not") {
  Workbench bench;
  const ir::Value pointer = bench.at(bench.unit);
  const ir::Node& store = bench.builder.add(Op::store, {pointer, bench.builder.value(Op::mul, {pointer, pointer})});
  verify(bench.finish());
  CHECK(count(bench.function, Op::load) == 2);
  CHECK(store.operands[0] == pointer);
  for (const ir::Value factor : first(bench.function, Op::mul).operands) {
    CHECK(bench.function.definition(factor).op == Op::load);
    CHECK(bench.function.definition(factor).operands[0] == pointer);
  }
}

TEST_CASE("an op that calls itself commutative is") {
  for (std::size_t code = 0; code < ir::op_count; ++code) {
    const auto op = static_cast<Op>(code);
    if (!info(op).has(ir::trait::commutative)) continue;
    const u64 a[] = {5, 0xffffffff, 0}, b[] = {12, 3, 0x80000000};
    std::vector<u64> forwards(3), backwards(3);
    evaluate(op, {Scalar::u32, Scalar::u32, 3, forwards.data(), a, b, a});
    evaluate(op, {Scalar::u32, Scalar::u32, 3, backwards.data(), b, a, a});
    CHECK(forwards == backwards);
  }
  CHECK(!info(Op::sub).has(ir::trait::commutative));
}

TEST_CASE("nodes say whether they are pure, and which pointers they read and write") {
  Workbench bench;
  const ir::Function& function = bench.function;
  const ir::Value pointer = bench.at(bench.unit);
  const auto assembly = [&](ir::AssemblyAttributes promises) -> const ir::Node& {
    return bench.builder.add(Op::assembly, {pointer, bench.unit}, promises, {Workbench::word});
  };
  const auto summary = [&](const ir::Node& node) {
    std::string letters = is_pure(node) ? "pure" : "effect";
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      letters += std::string(" ") + (reads_through(function, node, i) ? "r" : "-") +
                 (writes_through(function, node, i) ? "w" : "-");
    }
    return letters;
  };
  CHECK(summary(function.definition(pointer)) == "pure -- --");
  CHECK(summary(bench.builder.add(Op::load, {pointer})) == "pure r-");
  CHECK(summary(bench.builder.add(Op::store, {pointer, bench.unit})) == "effect -w --");
  CHECK(summary(assembly({})) == "effect rw --");
  CHECK(summary(assembly({.is_pure = true, .never_writes = true})) == "pure r- --");
  CHECK(summary(assembly({.never_reads = true, .never_writes = true})) == "effect -- --");
  CHECK(writes_memory(bench.builder.add(Op::sync_cube, {})));
}

TEST_CASE("a parameter counts as written only if something stores through it") {
  const Kernel kernel{"k", [](Array<u32> read, Array<u32> sliced, Array<u32>) { sliced.slice(1, 2)[0] = read[0]; }};
  const Buffer<u32> buffer = checker().zeros<u32>(4);
  CHECK(written_parameters(trace(kernel, one_unit, buffer, buffer, buffer)) == std::vector<u8>{0, 1, 0});
}

}  // namespace
