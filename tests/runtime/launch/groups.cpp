// Parameters that are structs of parameters, or lists of them.
#include <array>
#include <cube/runtime/launch/plan.hpp>
#include <cube/structs.hpp>
#include <list>
#include <span>
#include <string>
#include <vector>

#include "support/kernels.hpp"

namespace groups {

struct Range {
  cube::u32 begin, end;
};

}  // namespace groups

CUBE_STRUCT(groups::Range, begin, end);

namespace groups {

using namespace cube;

struct Step {
  Var<i8> by;
  Comptime<std::string> how;
};

struct Particles {
  Array<Vector<f32>> positions;
  Tensor<const Vector<f32>> speeds;
  Step step;
};

struct HostStep {
  const char* how;
  int by;
};

/// Its members are in another order, and the kernel does not ask for `label`.
struct HostParticles {
  HostStep step;
  std::string label;
  TensorView<f32> speeds;
  Buffer<f32> positions;
};

struct Layer {
  std::vector<Array<const u32>> inputs;
  Var<Range> range;
};

struct HostLayer {
  std::vector<Buffer<u32>> inputs;
  Range range;
};

/// One definition for both sides.
template <class T>
struct Box {
  BOOST_HANA_DEFINE_STRUCT(Box, (T, inside));
};

struct Swapped {
  Array<u32> a, b;
};

struct HostSwapped {
  Buffer<u32> a, b;
};

}  // namespace groups

BOOST_HANA_ADAPT_STRUCT(groups::Step, by, how);
CUBE_STRUCT(groups::Particles, positions, speeds, step);
BOOST_HANA_ADAPT_STRUCT(groups::HostStep, how, by);
CUBE_STRUCT(groups::HostParticles, step, label, speeds, positions);
CUBE_STRUCT(groups::Layer, inputs, range);
CUBE_STRUCT(groups::HostLayer, inputs, range);
BOOST_HANA_ADAPT_STRUCT(groups::Swapped, b, a);
BOOST_HANA_ADAPT_STRUCT(groups::HostSwapped, a, b);

namespace groups {
namespace {

using testing::check_error;
using testing::device;
using testing::one_unit;
using Words = std::vector<u32>;
using Buffers = std::vector<Buffer<u32>>;

void advance(Var<u32> count, const Particles& p, Array<u32> width) {
  for (auto i : range(count)) {
    const auto change = p.speeds(i) * cast<f32>(p.step.by);
    p.positions[i] += *p.step.how == "back" ? Vector(-change) : Vector(change);
  }
  width[0] = vector_width();
}

HostParticles particles(std::size_t count, HostStep step) {
  return {step, "label", device().upload(testing::iota<f32>(count)).view({count}), device().zeros<f32>(count)};
}

Buffers numbered(u32 count) {
  const Buffer<u32> all = device().upload(testing::iota<u32>(count, 1));
  Buffers buffers;
  for (u32 k = 0; k < count; ++k) buffers.push_back(all.slice(k, k + 1));
  return buffers;
}

Var<u32> sum_of(const std::vector<Array<const u32>>& list) {
  Var<u32> sum;
  for (const auto& each : list) sum += each[0];
  return sum;
}

TEST_CASE("a struct of parameters takes a struct with the same names") {
  const Kernel kernel{"advance", advance};
  const Buffer<u32> width = device().zeros<u32>(1);
  const HostParticles four = particles(4, {"forth", 2}), two = particles(2, {"back", 3});
  device().launch(kernel, one_unit, 1, four, width);
  CHECK(four.positions.download() == std::vector<f32>{0, 2, 4, 6});
  CHECK(width.download()[0] == 4);
  device().launch(kernel, one_unit, 1, two, width);
  CHECK(two.positions.download() == std::vector<f32>{0, -3});
  CHECK(width.download()[0] == 2);
}

TEST_CASE("structs of one member nest, and their buffers may overlap") {
  const Kernel kernel{"boxes", [](const Box<Box<Array<u32>>>& a, Box<std::vector<Array<u32>>> b) {
                        a.inside.inside[0] = 1;
                        b.inside[0][0] += 1;
                        a.inside.inside[1] = a.inside.inside[0];
                      }};
  const Buffer<u32> one = device().zeros<u32>(2), other = device().zeros<u32>(2);
  device().launch(kernel, one_unit, Box<Box<Buffer<u32>>>{{one}}, Box<Buffers>{{other}});
  CHECK(one.download() == Words{1, 1});
  device().launch(kernel, one_unit, Box<Box<Buffer<u32>>>{{one}}, Box<Buffers>{{one}});
  CHECK(one.download() == Words{2, 2});
}

TEST_CASE("each choice of lengths is a specialization of its own") {
  int traces = 0;
  const Kernel kernel{
      "lists",
      [&](const std::vector<Array<const u32>>& a, const std::vector<Array<const u32>>& b, Array<u32> out) {
        ++traces;
        out[0] = sum_of(a) * 100 + sum_of(b);
      },
      {.trace_once = true}};
  const Buffer<u32> out = device().zeros<u32>(1);
  const auto run = [&](u32 a, u32 b) {
    device().launch(kernel, one_unit, numbered(a), numbered(b), out);
    return out.download()[0];
  };
  for (int round = 0; round < 2; ++round) {
    CHECK(run(1, 2) == 103);
    CHECK(run(2, 1) == 301);
    CHECK(run(0, 3) == 6);
    CHECK(run(3, 0) == 600);
    CHECK(run(0, 0) == 0);
    CHECK(run(4, 4) == 1010);
    CHECK(traces == 6);
  }
}

TEST_CASE("a list takes any container, of any kind of parameter") {
  const Kernel kernel{"kinds", [](std::vector<Tensor<const u32>> views, std::vector<Var<u32>> factors,
                                  std::vector<Comptime<int>> counts, std::vector<Array<u32>> outs) {
                        for (std::size_t k = 0; k < outs.size(); ++k) {
                          outs[k][0] = cast<u32>(views[k].shape(views[k].rank() - 1)) * factors[k] + *counts[k];
                        }
                      }};
  const Buffer<u32> six = device().zeros<u32>(6), out = device().zeros<u32>(2);
  const std::list views = {six.view({6}), six.view({2, 3})};
  const int factors[] = {10, 100};
  const Buffers outs = {out.slice(0, 1), out.slice(1, 2)};
  device().launch(kernel, one_unit, views, factors, std::array{1L, 2L}, std::span(outs));
  CHECK(out.download() == Words{61, 302});
  device().launch(kernel, one_unit, views, factors, std::vector{1, 3}, outs);
  CHECK(out.download() == Words{61, 303});
}

TEST_CASE("lists and structs hold each other, and messages give the path to an argument") {
  const Kernel kernel{"layers", [](Array<u32> out, const std::vector<Layer>& layers) {
                        for (const Layer& layer : layers) {
                          for (const auto& input : layer.inputs) {
                            for (auto i : range(layer.range.begin, layer.range.end)) out[0] += input[i];
                          }
                        }
                      }};
  const Buffer<u32> out = device().zeros<u32>(1), four = device().upload(Words{1, 2, 3, 4});
  std::vector<HostLayer> layers = {{{four}, {0, 4}}, {{}, {0, 9}}, {{four, four.slice(2, 4)}, {1, 2}}};
  device().launch(kernel, one_unit, out, layers);
  CHECK(out.download()[0] == 10 + 2 + 4);

  layers[2].range.end = 3;
  device().launch(kernel, one_unit, out, layers);
  check_error<BoundsError>([] { device().sync(); }, {"index 2", "argument 2[2].inputs[1], of size 2"});
  check_error<BoundsError>([&] { out.download(); }, {"what a failed launch left"});
  CHECK(four.download() == Words{1, 2, 3, 4});
}

TEST_CASE("a launch names the member that it refuses") {
  const Kernel kernel{"advance", advance};
  const Buffer<u32> width = device().zeros<u32>(1);
  check_error<LaunchError>(
      [&] {
        device().launch(kernel, one_unit, 1, particles(4, {"back", 300}), width);
      },
      {"argument 2.step.by is 300"});
  const HostParticles odd = particles(3, {"back", 1});
  check_error<LaunchError>([&] { device().launch(kernel, Launch{.vector_width = 2}, 1, odd, width); },
                           {"argument 2.positions, of shape [3]"});
  const Buffer<u32> elsewhere = Device::open("check:sm_75").zeros<u32>(1);
  check_error<LaunchError>([&] { device().launch(kernel, one_unit, 1, odd, elsewhere); },
                           {"argument 3 is on the device"});
  check_error<LaunchError>(
      [&] {
        device().launch(Kernel{"list", [](const std::vector<Array<u32>>&) {}}, one_unit, Buffers{width, elsewhere});
      },
      {"argument 1[1] is on the device"});
}

TEST_CASE("a launch takes 511 buffers, and no more") {
  const Kernel kernel{"many", [](const std::vector<Array<const u32>>& list, Array<u32> out) { out[0] = sum_of(list); }};
  const Buffer<u32> out = device().zeros<u32>(1);
  device().launch(kernel, one_unit, numbered(510), out);
  CHECK(out.download()[0] == 510 * 511 / 2);
  check_error<LaunchError>([&] { device().launch(kernel, one_unit, numbered(511), out); },
                           {"\"many\"", "512 buffers", "room for 511"});
}

TEST_CASE("a struct of parameters that was adapted out of order is refused") {
  const HostSwapped given = {device().zeros<u32>(1), device().zeros<u32>(1)};
  check_error<TraceError>(
      [&] {
        device().launch(Kernel{"swapped", [](const Swapped& s) { s.a[0] = 1; }}, one_unit, given);
      },
      {"order of their declarations"});
}

TEST_CASE("usize widens with the chunks of a buffer of structs") {
  // No test can afford the memory, so the plan is made for a buffer that only claims to be this large.
  const auto index_bits = [](u64 count) {
    u32 bits = 0;
    const auto plan = [&](const detail::Call& call) {
      call.arguments[0].extent.bytes = count * sizeof(Range);
      bits = detail::plan_launch(call, device().target()).geometry.is_narrow ? 32 : 64;
    };
    detail::with_call(Kernel{"large", [](Array<Range>) {}}, one_unit, plan, Buffer<Range>());
    return bits;
  };
  CHECK(index_bits((u64{1} << 30) - 1) == 32);
  CHECK(index_bits(u64{1} << 30) == 64);
}

}  // namespace
}  // namespace groups
