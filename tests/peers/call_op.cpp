// Calls one function of `ops` for against_numpy.py: `call_op NAME [NUMBER...]`.
//
// It reads the arguments from stdin, outputs included, each as its rank and extents in u64 and then its elements. After
// the call it writes the elements of all of them to stdout.
#include <cstdio>
#include <cube/ops/fft.hpp>
#include <cube/ops/histogram.hpp>
#include <cube/ops/reduce_by_key.hpp>
#include <cube/ops/scan.hpp>
#include <cube/ops/searchsorted.hpp>
#include <cube/ops/select.hpp>
#include <cube/ops/sort.hpp>
#include <cube/ops/spmv.hpp>
#include <tuple>

namespace {

using namespace cube;
using Complex = std::complex<f32>;

template <class T>
std::vector<T> read_elements(u64 count) {
  std::vector<T> elements(count);
  if (count != 0 && std::fread(elements.data(), sizeof(T), count, stdin) != count) throw Error("stdin ends too early");
  return elements;
}

template <class T>
TensorView<T> read_array(const Device& device) {
  const std::vector<u64> shape = read_elements<u64>(read_elements<u64>(1)[0]);
  u64 count = 1;
  for (const u64 extent : shape) count *= extent;
  return device.upload(read_elements<T>(count)).view(shape);
}

template <class T>
void write_array(const TensorView<T>& array) {
  const std::vector<T> elements = array.buffer().download();
  if (!elements.empty()) std::fwrite(elements.data(), sizeof(T), elements.size(), stdout);
}

/// Calls `op` with an array of each type.
template <class... T, class Op>
void call(const Op& op) {
  const Device device = Device::open();
  const std::tuple arrays{read_array<T>(device)...};  // Braces evaluate in order.
  std::apply(op, arrays);
  std::apply([](const auto&... array) { (write_array(array), ...); }, arrays);
}

void call_sort(const std::string& name, const std::vector<i64>& numbers) {
  const ops::SortOptions options{.axis = numbers.at(0), .descending = numbers.at(1) != 0};
  if (name == "sort") return call<f32, f32>([&](auto... arrays) { ops::sort(arrays..., options); });
  call<f32, u32>([&](auto... arrays) { ops::argsort(arrays..., options); });
}

void call_transform(const std::string& name, const std::vector<i64>& axes) {
  const ops::FftOptions options{.axes = {axes.begin(), axes.end()}};
  if (name == "rfft") return call<f32, Complex>([&](auto... arrays) { ops::rfft(arrays..., options); });
  if (name == "irfft") return call<Complex, f32>([&](auto... arrays) { ops::irfft(arrays..., options); });
  if (name == "ifft") return call<Complex, Complex>([&](auto... arrays) { ops::ifft(arrays..., options); });
  call<Complex, Complex>([&](auto... arrays) { ops::fft(arrays..., options); });
}

void call_by_name(const std::string& name, const std::vector<i64>& numbers) {
  if (name == "sort" || name == "argsort") return call_sort(name, numbers);
  if (name.ends_with("fft")) return call_transform(name, numbers);
  if (name == "sort_segments") {
    return call<i32, f32, u32, f32, u32>(
        [](auto offsets, auto... arrays) { ops::sort(arrays..., {.offsets = offsets}); });
  }
  if (name == "searchsorted")
    return call<f32, f32, u32>([&](auto... arrays) { ops::searchsorted(arrays..., {.right = numbers.at(0) != 0}); });
  if (name == "inclusive_sum")
    return call<f32, f32>([&](auto in, auto out) { ops::inclusive_sum(in, numbers.at(0), out); });
  if (name == "max_of_segments") {
    const auto larger = [](auto a, auto b) { return max(a, b); };
    return call<i32, f32, f32>(
        [&](auto offsets, auto in, auto out) { ops::inclusive_scan(larger, NAN, in, ops::ByOffsets(offsets), out); });
  }
  if (name == "sum_by_key") return call<f32, f32, f32, f32, u32>([](auto... arrays) { ops::sum_by_key(arrays...); });
  if (name == "unique") return call<f32, f32, u32>([](auto... arrays) { ops::unique(arrays...); });
  if (name == "spmv") return call<i32, i32, f32, f32, f32>([](auto... arrays) { ops::spmv(arrays...); });
  const auto histogram = [&](auto in, auto counts) { ops::histogram(in, numbers.at(0), numbers.at(1), counts); };
  if (name == "histogram_float32") return call<f32, u32>(histogram);
  if (name == "histogram_int32") return call<i32, u32>(histogram);
  throw Error("there is no op " + name);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) throw Error("usage: call_op NAME [NUMBER...]");
  std::vector<i64> numbers;
  for (int k = 2; k < argc; ++k) numbers.push_back(std::stoll(argv[k]));
  call_by_name(argv[1], numbers);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
