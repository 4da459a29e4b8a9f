// The functions through which the tests in this folder exercise <cube/python.hpp>.
#include <nanobind/stl/string.h>

#include <atomic>
#include <chrono>
#include <cube/python.hpp>
#include <thread>
#include <utility>

using namespace cube;
using namespace nanobind::literals;

namespace {

template <class T>
const Kernel scale_kernel{"scale", [](Tensor<const T> in, Var<f64> factor, Tensor<T> out) {
                            for (auto column : range(in.shape(1)))
                              out(cube_pos(), column) = in(cube_pos(), column) * cast<T>(factor);
                          }};

template <class T>
void scale(const Stream& on, const TensorView<T>& in, f64 factor, const TensorView<T>& out) {
  on.launch(scale_kernel<T>, {.cubes = in.shape(0)}, in, factor, out);
}

template <class T>
TensorView<T> scaled(const Stream& on, const TensorView<T>& in, f64 factor) {
  const TensorView<T> out = on.empty<T>(in.size()).view(in.shape());
  scale(on, in, factor, out);
  return out;
}

template <class T>
TensorView<T> same(const DeviceOrStream&, TensorView<T> view) {
  return view;
}

const Kernel unchecked_increment{"increment", [](Array<f32> x) { x[cube_pos()] += 1; }, {.bounds = Bounds::unchecked}};
const Kernel racy_sum{"racy_sum", [](Array<const f32> in, Array<f32> total) { total[0] += in[cube_pos()]; }};
const Kernel expect_positive{"expect_positive",
                             [](Array<const f32> x) { assert_(x[cube_pos()] > 0, "it must be positive"); }};

std::atomic<bool> is_waiting = false, is_woken = false;

/// Whether another thread called `wake` in time, which takes the GIL.
bool wait_until_woken(const Stream&, const Buffer<f32>&) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  is_woken = false;
  is_waiting = true;
  while (!is_woken && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
  is_waiting = false;
  return is_woken;
}

using Floats = const Buffer<f32>&;

static_assert(concepts::PythonFunction<decltype(&scale<f32>)>);
static_assert(!concepts::PythonFunction<void (*)(Floats)>);
static_assert(!concepts::PythonFunction<void (*)(const Stream&, nanobind::object)>);
static_assert(!concepts::PythonOverloadOf<decltype(&scaled<f32>), decltype(&scale<f32>)>);

}  // namespace

NB_MODULE(fixtures, m) {
  python::def(m, "scale", python::Overloads(scale<f32>, scale<f64>), "x"_a, "factor"_a, "out"_a);
  python::def(m, "scaled", scaled<f32>, "x"_a, "factor"_a = 2, "Multiplies a matrix.");
  python::def(m, "same", python::Overloads(same<bool>, same<u8>, same<i64>, same<f16>, same<bf16>, same<f32>));
  python::def(m, "flipped", [](const Stream&, const TensorView<f32>& x) { return x.flip(0); });
  python::def(m, "counted", [](const Stream& on, Floats x) { return std::tuple(on.upload({1, 2}), x.size(), x); });
  python::def(m, "zeros", [](const Stream& on, i64 count) { return on.zeros<f32>(count); });
  python::def(m, "device_of", [](const Stream&, Floats x) { return x.device().name(); });
  python::def(m, "stream_of", [](const Stream& on, Floats) { return reinterpret_cast<u64>(native_stream(on)); });

  python::def(m, "increment",
              [](const Stream& on, Floats x) { on.launch(unchecked_increment, {.cubes = x.size()}, x); });
  python::def(m, "increment_elsewhere", [](const Stream& on, Floats x) {
    on.device().new_stream().launch(unchecked_increment, {.cubes = x.size()}, x);
  });
  python::def(m, "copy", [](const Stream& on, Floats from, Floats to) { on.copy(from, to); });
  python::def(m, "write", [](const Stream&, Floats x) { x.slice(0, 1).write({7}); });
  python::def(m, "write_natively", [](const Stream& on, Floats x) {
    call_native(
        on, [](CUstream_st*, f32* first) { *first = 7; }, x);
  });

  python::def(m, "racy_sum",
              [](const Stream& on, Floats x, Floats total) { on.launch(racy_sum, {.cubes = x.size()}, x, total); });
  python::def(
      m, "expect_positive",
      [](const Stream& on, Floats x, bool then_throw) {
        on.launch(expect_positive, {.cubes = x.size()}, x);
        if (then_throw) throw std::out_of_range("thrown by the function");
      },
      "x"_a, "then_throw"_a = false);

  python::def(m, "swap_kept", [](const Stream&, Floats x) {
    static Buffer<f32> kept;
    return std::exchange(kept, x).download().size();
  });

  python::def(m, "wait_until_woken", wait_until_woken);
  m.def("wake", [] { return is_waiting && (is_woken = true); });
}
