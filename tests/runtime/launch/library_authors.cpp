// What the author of a kernel library needs from the runtime, used through public names alone.
#include <cube/structs.hpp>

#include "support/stream_kernels.hpp"

using namespace cube;
using namespace testing;

namespace library_authors {

struct Pair {
  u32 first, second;
};

}  // namespace library_authors

CUBE_STRUCT(library_authors::Pair, first, second);

namespace library_authors {

using Unary = DeviceFunction<f32(f32)>;

/// Applies lambdas to buffers in place with one kernel, and counts how often that is traced.
struct Mapper {
  void run(const DeviceOrStream& on, const Unary& function, const Buffer<f32>& values) const {
    on.launch(kernel, Launch{.units = values.size()}, function, values);
  }
  void map(const DeviceOrStream& on, const auto& lambda, const Buffer<f32>& values) const {
    run(on, Unary::traced("map", on.target(), lambda), values);
  }

  int traces = 0;
  Kernel<void(Comptime<Unary>, Array<f32>)> kernel{"map",
                                                   [this](Comptime<Unary> function, Array<f32> values) {
                                                     ++traces;
                                                     values[unit_pos()] = (*function)(values[unit_pos()]);
                                                   },
                                                   {.trace_once = true}};
};

/// Reads each index from memory, so cube cannot prove that it stores to every element.
Kernel<void(Array<const u32>, Tensor<u32>)> new_scatter(bool fills_outputs) {
  return {"scatter",
          [](Array<const u32> rows, Tensor<u32> out) { out(rows[unit_pos_x()], unit_pos_y()) = 7; },
          {.fills_outputs = fills_outputs}};
}

bool has_failed(const auto& buffer) {
  try {
    buffer.download();
    return false;
  } catch (const BoundsError&) {
    return true;
  }
}

TEST_CASE("a DeviceOrStream is a copyable handle that knows its device and target") {
  DeviceOrStream on = device();
  CHECK(on.device() == device());
  CHECK(on.target() == device().target());
  CHECK_FALSE(on.is_cross_compiling());

  on = device().new_stream();  // The copy alone keeps the stream open.
  const std::vector<DeviceOrStream> both{device(), on};
  for (const DeviceOrStream& each : both) {
    CHECK(each.device() == device());
    CHECK(each.upload({1, 2}).download() == std::vector{1, 2});
  }
}

TEST_CASE("the stream of precompile has the target that its work is compiled for") {
  int calls = 0;
  precompile(Target::cuda(75), [&](const DeviceOrStream& on) {
    ++calls;
    CHECK(on.target() == Target::cuda(75));
    CHECK(on.is_cross_compiling());
  });
  device().precompile([&](const DeviceOrStream& on) {
    ++calls;
    CHECK(on.target() == device().target());
    CHECK_FALSE(on.is_cross_compiling());
  });
  CHECK(calls == 2);
}

TEST_CASE("a view tells its layout and its memory") {
  static_assert(std::same_as<Buffer<f32>::value_type, f32> && std::same_as<TensorView<i8>::value_type, i8>);
  static_assert(concepts::BufferOrView<Buffer<f32>> && concepts::BufferOrView<TensorView<Pair>>);
  static_assert(!concepts::BufferOrView<HostBuffer<f32>> && !concepts::BufferOrView<std::vector<f32>> &&
                !concepts::BufferOrView<f32>);

  const Buffer<f32> all = device().upload<f32>({0, 1, 2, 3, 4, 5});
  const TensorView<f32> part = all.view({2, 3}).slice(1, 1, 3);
  CHECK(part.shape() == std::vector<u64>{2, 2});
  CHECK(part.strides() == std::vector<u64>{3, 1});
  CHECK(part.size() == 4);
  CHECK(part.address() == all.address() + sizeof(f32));
  CHECK(part.buffer().download() == std::vector<f32>{1, 2, 3, 4, 5});
  CHECK(Buffer<f32>().address() == 0);

  const TensorView<u32> bits = part.reinterpret<u32>();
  CHECK(bits.address() == part.address());
  CHECK(bits.download() == std::vector<u32>{0x3f800000, 0x40000000, 0x40800000, 0x40a00000});
}

TEST_CASE("a kernel that takes a DeviceFunction is traced only when the lambda's code is new") {
  Mapper mapper;
  const Buffer<f32> values = device().upload<f32>({1, 2});
  int repeats = 1;
  const auto doubling = [&](Var<f32> x) {
    for (int i = 0; i < repeats; ++i) x += x;
    return x;
  };
  for (const int count : {1, 2, 1, 2}) {
    repeats = count;
    mapper.map(device(), doubling, values);
  }
  CHECK(values.download() == std::vector<f32>{64, 128});
  CHECK(mapper.traces == 2);

  const Unary negation = Unary::stateless([](const Var<f32>& x) { return -x; }, Bounds::unchecked);
  for (int i = 0; i < 3; ++i) mapper.run(device(), negation, values);
  CHECK(values.download() == std::vector<f32>{-64, -128});
  CHECK(mapper.traces == 3);
}

TEST_CASE("a stateless DeviceFunction asks for checks unless its author waives them") {
  const auto divide = [](const Var<f32>& x) { return 12 / cast<i32>(x); };
  CHECK(Unary::stateless(divide).bounds() == Bounds::report);
  CHECK(Unary::stateless(divide, Bounds::unchecked).bounds() == Bounds::unchecked);
}

TEST_CASE("DeviceFunctions that differ only in host floats share a specialization") {
  Mapper mapper;
  const Buffer<f32> values = device().zeros<f32>(1);
  const auto adding = [](f32 term) {
    return Unary::traced("add", device().target(), [term](const Var<f32>& x) { return x + term; });
  };
  for (const f32 term : {3.0f, 5.0f, 7.0f, 9.0f}) mapper.run(device(), adding(term), values);
  CHECK(values.download() == std::vector<f32>{24});
  CHECK(mapper.traces == 2);
}

TEST_CASE("a DeviceFunction tells whether its lambda needs checks, and is named in errors") {
  using Binary = DeviceFunction<i32(i32, i32)>;
  const Target target = device().target();
  CHECK(Binary::traced("sum", target, [](Var<i32> a, Var<i32> b) { return a + b; }).bounds() == Bounds::unchecked);
  CHECK(Binary::traced("ratio", target, [](Var<i32> a, Var<i32> b) { return a / b; }).bounds() == Bounds::report);
  const auto stray_break = [](Var<i32> a, Var<i32> b) {
    break_if(a < b);
    return a;
  };
  check_error<TraceError>([&] { Binary::traced("stray", target, stray_break); }, {"\"stray\"", "library_authors.cpp"});
}

TEST_CASE("fills_outputs lets a kernel replace a failed buffer without a proof, but not the gaps of a view") {
  const Buffer<u32> rows = device().upload({1u, 0u});
  const auto recovers = [&](bool fills_outputs, const std::vector<u64>& strides) {
    const Buffer<u32> out = device().zeros<u32>(4);
    mark_on(device(), out, 4);
    CHECK_THROWS_AS(device().sync(), BoundsError);
    device().launch(new_scatter(fills_outputs), Launch{.units = {2, 2}}, rows, out.view({2, 2}, strides));
    return !has_failed(out);
  };
  CHECK_FALSE(recovers(false, {2, 1}));
  CHECK(recovers(true, {2, 1}));
  CHECK(recovers(true, {1, 2}));

  // This view has as many elements as its memory, but it names two of them twice and leaves out the others.
  const Kernel corners{"corners", [](Tensor<u32> out) { out(0, unit_pos()) = 7; }, {.fills_outputs = true}};
  const Buffer<u32> out = device().zeros<u32>(4);
  mark_on(device(), out, 4);
  CHECK_THROWS_AS(device().sync(), BoundsError);
  device().launch(corners, Launch{.units = 2}, out.view({2, 2}, {0, 3}));
  CHECK(has_failed(out));
}

TEST_CASE("fills_outputs holds for buffers of structs") {
  const auto store = [](Array<const u32> index, Array<Pair> out) { out[index[0]] = Pair{1, 2}; };
  const Kernel kernel{"store", store, {.fills_outputs = true}};
  const Buffer<Pair> out = device().zeros<Pair>(1);
  device().launch(kernel, one_unit, device().upload({1u}), out);
  CHECK(has_failed(out));
  device().launch(kernel, one_unit, device().upload({0u}), out);
  CHECK(out.download()[0].second == 2);
}

TEST_CASE("a failure that a replay leaves in scratch memory does not reach the next replay") {
  const Kernel store{"store", [](Array<const u32> index, Array<u32> out) { out[index[0]] = 7; }};
  const auto second_replay_fails = [&](bool is_scratch) {
    const Buffer<u32> index = device().upload({1u});
    const Buffer<u32> out = device().zeros<u32>(1);
    const Graph graph = device().capture([&](const Stream& stream) {
      const Buffer<u32> temporary = is_scratch ? stream.scratch<u32>(1) : stream.empty<u32>(1);
      stream.launch(store, one_unit, index, temporary);
      stream.copy(temporary, out);
    });
    device().replay(graph);
    CHECK(has_failed(out));
    index.write({0u});
    device().replay(graph);
    return has_failed(out);
  };
  CHECK(second_replay_fails(false));
  CHECK_FALSE(second_replay_fails(true));
}

}  // namespace library_authors
