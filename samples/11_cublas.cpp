// Lesson 11: cuBLAS and a kernel of yours, on the same buffers and the same stream.
//
// cube works in the GPU's primary context, as the runtime API and its libraries do. So a pointer or a stream from one
// is valid in the other, and nothing is copied. This lesson needs a GPU.
#include <cublas_v2.h>

#include <algorithm>
#include <cstdio>
#include <cube/interop.hpp>
#include <memory>
#include <stdexcept>
#include <vector>

using namespace cube;

namespace {

constexpr int rows = 48, columns = 40, depth = 24;

const Kernel bias_relu{"bias_relu", [](Array<const f32> bias, Tensor<f32> out) {
                         const auto row = absolute_pos_y();
                         const auto column = absolute_pos_x();
                         if_(row < out.shape(0) && column < out.shape(1),
                             [&] { out(row, column) = max(out(row, column) + bias[column], 0); });
                       }};

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) throw std::runtime_error(cublasGetStatusString(status));
}

using Blas = std::unique_ptr<cublasContext, decltype(&cublasDestroy)>;

/// Inside call_native the device's context is current, and a handle belongs to the context that it is made in.
Blas open_blas(const Device& device) {
  cublasHandle_t handle = nullptr;
  call_native(device, [&](cudaStream_t) { check(cublasCreate(&handle)); });
  return {handle, cublasDestroy};
}

void multiply(const Blas& blas, const Stream& stream, const Buffer<f32>& a, const Buffer<f32>& b,
              const Buffer<f32>& c) {
  // The types of the pointers tell cube that this only reads a and b, and writes c. It orders other streams by that.
  const auto gemm = [&](cudaStream_t native, const f32* left, const f32* right, f32* product) {
    const f32 one = 1, zero = 0;
    check(cublasSetStream(blas.get(), native));
    // cuBLAS is column-major, so it sees each matrix transposed, and the operands are swapped.
    check(cublasSgemm(blas.get(), CUBLAS_OP_N, CUBLAS_OP_N, columns, rows, depth, &one, right, columns, left, depth,
                      &zero, product, columns));
  };
  call_native(stream, gemm, a, b, c);
}

/// Small whole numbers, so that every order of summing gives the same result.
std::vector<f32> numbers(int count) {
  std::vector<f32> values(count);
  for (int i = 0; i < count; ++i) values[i] = static_cast<f32>(i * 7 % 11 - 5);
  return values;
}

}  // namespace

int main() try {
  const Device device = Device::open("cuda");
  const Stream stream = device.new_stream();
  const Blas blas = open_blas(device);  // It keeps the stream, so it must be destroyed first.
  const std::vector<f32> a = numbers(rows * depth), b = numbers(depth * columns), bias = numbers(columns);

  // The uploads are on the default stream, and the work on another one, which waits for them automatically.
  const Buffer<f32> c = stream.empty<f32>(rows * columns);
  multiply(blas, stream, device.upload(a), device.upload(b), c);
  stream.launch(bias_relu, cover_units({columns, rows}, {32, 8}), device.upload(bias), c.view({rows, columns}));

  const std::vector<f32> got = c.download();
  int wrong = 0;
  for (int i = 0; i < rows * columns; ++i) {
    f32 want = bias[i % columns];
    for (int k = 0; k < depth; ++k) want += a[i / columns * depth + k] * b[k * columns + i % columns];
    wrong += got[i] != std::max(want, 0.0f);
  }
  std::printf("device: %s\n%d of %d elements differ from the host's\n", device.name().c_str(), wrong, rows * columns);
  return wrong == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "11_cublas: %s\n", error.what());
  return 1;
}
