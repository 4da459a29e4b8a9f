// An operation passes on a failure of its input, and ends one of its output.
#include <functional>

#include "tensors.hpp"

using namespace cube;
using namespace testing;

namespace {

using Floats = Buffer<f32>;

Floats failed_floats(u32 count) {
  static const Kernel overrun{"overrun", [](Array<f32> a) { a[a.size()] = 1; }};
  Floats values = device().zeros<f32>(count);
  device().launch(overrun, one_unit, values);
  return values;
}

void check_failure_flow(const std::string& name, u32 in_count, u32 out_count,
                        const std::function<void(const Floats&, const Floats&)>& operation) {
  CAPTURE(name);
  const Floats out = device().zeros<f32>(out_count);
  operation(failed_floats(in_count), out);
  check_error<BoundsError>([&] { out.download(); }, {"overrun", "by way of kernel \"ops_"});
  operation(device().zeros<f32>(in_count), out);
  CHECK_NOTHROW(out.download());
}

}  // namespace

TEST_CASE("an operation's output is as good as its inputs, whatever it held before") {
  const auto add_one = [](auto x) { return x + 1; };
  const Buffer<u32> indices = device().upload({1u, 0u});
  const ops::Weights weights(device(), 4, 32, ops::WeightFormat::f32);
  check_failure_flow("map", 9, 9, [&](auto in, auto out) { ops::map(add_one, in, out); });
  check_failure_flow("transpose", 1600, 1600, [](auto in, auto out) {
    ops::copy(in.view({40, 40}).transpose(), out.view({40, 40}));
  });
  check_failure_flow("sum", 33000, 1, [](auto in, auto out) { ops::sum(in, out); });
  check_failure_flow("scan", 9, 9, [](auto in, auto out) { ops::inclusive_sum(in, out); });
  check_failure_flow("softmax", 9, 9, [](auto in, auto out) { ops::softmax(in, out); });
  for (const u32 depth : {8, 4096}) {
    check_failure_flow("matmul", 2 * depth, 4, [&](auto in, auto out) {
      ops::matmul(in.view({2u, depth}), in.view({depth, 2u}), out.view({2, 2}));
    });
  }
  check_failure_flow("gather", 8, 8, [&](auto in, auto out) {
    ops::gather(in.view({2, 4}), indices, out.view({2, 4}));
  });
  check_failure_flow("linear", 32, 4, [&](auto in, auto out) {
    ops::linear(in.view({1, 32}), weights, out.view({1, 4}));
  });
  check_failure_flow("attention", 32, 32, [](auto in, auto out) {
    const auto x = in.view({1, 1, 1, 32});
    ops::attention(x, x, x, out.view({1, 1, 1, 32}));
  });
}

TEST_CASE("a failure does not stay in the scratch memory of a graph's operations") {
  const Floats in = failed_floats(32), out = device().zeros<f32>(32);
  const Graph graph = device().capture([&](const Stream& stream) {
    const auto x = in.view({1, 1, 1, 32});
    ops::attention(stream, x, x, x, out.view({1, 1, 1, 32}));
  });
  device().replay(graph);
  CHECK_THROWS_AS(out.download(), BoundsError);
  in.write(std::vector<f32>(32, 2));
  device().replay(graph);
  CHECK(out.download()[0] == 2);
}

TEST_CASE("a failure ends with a fill, but not with an operation that works in place or leaves elements out") {
  const Floats x = failed_floats(4);
  ops::map([](auto a) { return a + 1; }, x, x);
  CHECK_THROWS_AS(x.download(), BoundsError);
  ops::fill(1, x.view({2}, {3}));
  CHECK_THROWS_AS(x.slice(1, 3).download(), BoundsError);
  ops::scatter(device().zeros<f32>(2).view({1, 2}), device().upload({0u}), x.view({2, 2}));
  CHECK_THROWS_AS(x.slice(2, 4).download(), BoundsError);
  ops::uniform(1, x.slice(0, 2));
  ops::fill(7, x.slice(2, 4));
  CHECK(x.download()[3] == 7);
}
