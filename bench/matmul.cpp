// ops::matmul beside cuBLAS, on the same random matrices and the same stream. It needs a GPU. With --quick it only
// compares their results, at a small size.
#include <cstdio>

#ifdef BENCH_HAS_CUBLAS

#include <cublas_v2.h>

#include <algorithm>
#include <cube/interop.hpp>
#include <cube/ops.hpp>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace bench {
namespace {

using namespace cube;

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) throw std::runtime_error(cublasGetStatusString(status));
}

class Blas {
 public:
  explicit Blas(const Device& device) : device_(device) {
    call_native(device, [&](cudaStream_t stream) {
      check(cublasCreate(&handle_));
      check(cublasSetStream(handle_, stream));
    });
  }
  Blas(const Blas&) = delete;
  Blas& operator=(const Blas&) = delete;
  ~Blas() { cublasDestroy(handle_); }

  /// Square and row-major. cuBLAS sees each matrix transposed, so the factors change places.
  template <class T>
  void multiply(const Buffer<T>& a, const Buffer<T>& b, bool is_b_turned, const Buffer<T>& out, int size) const {
    const auto gemm = [&](cudaStream_t, const T* left, const T* right, T* product) {
      const cudaDataType type = sizeof(T) == 2 ? CUDA_R_16BF : CUDA_R_32F;
      const f32 one = 1, zero = 0;
      check(cublasGemmEx(handle_, is_b_turned ? CUBLAS_OP_T : CUBLAS_OP_N, CUBLAS_OP_N, size, size, size, &one, right,
                         type, size, left, type, size, &zero, product, type, size, CUBLAS_COMPUTE_32F,
                         CUBLAS_GEMM_DEFAULT));
    };
    call_native(device_, gemm, a, b, out);
  }

 private:
  Device device_;
  cublasHandle_t handle_ = nullptr;
};

template <class T>
double relative_error(const Buffer<T>& got, const Buffer<T>& expected) {
  const std::vector<T> x = got.download(), y = expected.download();
  double error = 0, norm = 0;
  for (std::size_t i = 0; i < x.size(); ++i) {
    const auto own = static_cast<double>(x[i]), peer = static_cast<double>(y[i]);
    error += (own - peer) * (own - peer), norm += peer * peer;
  }
  return std::sqrt(error / norm);
}

/// The median seconds of each. They take turns, so that all see the same clocks and temperature.
std::vector<double> times_of(const Device& device, const std::vector<std::function<void()>>& runners) {
  constexpr int rounds = 11, batch = 10;
  std::vector<std::vector<double>> all(runners.size());
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t k = 0; k < runners.size(); ++k) {
      runners[k]();  // It keeps the GPU busy while the others are queued.
      const Event start = device.record();
      for (int i = 0; i < batch; ++i) runners[k]();
      all[k].push_back(device.record().seconds_since(start) / batch);
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& times : all) {
    std::sort(times.begin(), times.end());
    medians.push_back(times[rounds / 2]);
  }
  return medians;
}

enum class Job : u8 { plain, turned, fused };

template <class T>
void race(const Device& device, const Blas& blas, int size, Job job, bool is_quick) {
  const auto noise = [&](u64 seed, int count) {
    Buffer<T> values = device.empty<T>(count);
    ops::normal(seed, values);
    return values;
  };
  const Buffer<T> a = noise(1, size * size), b = noise(2, size * size), bias = noise(3, size);
  const Buffer<T> own = device.empty<T>(size * size), peers = device.empty<T>(size * size);
  const auto square = [&](const Buffer<T>& buffer) { return buffer.view({size, size}); };
  const TensorView<T> left = square(a), right = job == Job::plain ? square(b) : square(b).transpose();
  const auto gelu = [](auto sum, auto shift) {
    const auto x = cast<f32>(sum) + shift;
    return 0.5 * x * (1 + erf(x * 0.70710678));
  };

  const auto by_rule = [&] {
    job == Job::fused ? ops::matmul(left, right, own, gelu, bias) : ops::matmul(left, right, own);
  };
  const auto tuned = [&] {
    job == Job::fused ? ops::tuned_matmul(left, right, own, gelu, bias) : ops::tuned_matmul(left, right, own);
  };
  const auto peer = [&] {
    blas.multiply(a, b, job != Job::plain, peers, size);
    if (job == Job::fused) ops::map(gelu, square(peers), bias, square(peers));
  };
  const std::string name = std::string(sizeof(T) == 2 ? "bf16, " : "f32, ") + std::to_string(size) +
                           (job == Job::plain ? "" : ", b transposed") + (job == Job::fused ? ", bias and GELU" : "");
  const std::vector<std::function<void()>> runners{by_rule, tuned, peer};
  peer();
  for (int k = 0; k < 2; ++k) {
    ops::fill(NAN, own);
    runners[k]();
    if (const double error = relative_error(own, peers); !(error < (sizeof(T) == 2 ? 6e-3 : 1e-5)))
      throw std::runtime_error(name + " differs from cuBLAS's result by " + std::to_string(error));
  }
  if (is_quick) return static_cast<void>(std::printf("%s agrees with cuBLAS\n", name.c_str()));
  const std::vector<double> seconds = times_of(device, runners);
  const double work = 2e-12 * size * size * size;
  std::printf("| %s | %.1f | %.1f | %.2f | %.2f |\n", name.c_str(), work / seconds[0], work / seconds[2],
              seconds[2] / seconds[0], seconds[2] / seconds[1]);
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  using namespace bench;
  const bool is_quick = argc > 1 && std::string_view(argv[1]) == "--quick";
  const Device device = Device::open("cuda");
  const Blas blas(device);
  std::printf("%s\n\n", device.description().c_str());
  if (!is_quick) std::puts("| Product | TFLOP/s | cuBLAS, TFLOP/s | Ratio | Ratio when tuned |\n|---|---|---|---|---|");
  for (const int size : is_quick ? std::vector{136} : std::vector{4096, 8192}) {
    for (const Job job : {Job::plain, Job::turned, Job::fused}) race<bf16>(device, blas, size, job, is_quick);
    race<f32>(device, blas, size, Job::plain, is_quick);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench_matmul: %s\n", error.what());
  return 1;
}

#else

int main() { std::puts("SKIPPED: it needs cuBLAS"); }

#endif
