// One matrix product through cuBLASLt, by any of the algorithms that its heuristic suggests.
#pragma once

#include <cublasLt.h>

#include <cube/interop.hpp>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

namespace bench {

/// `out = a * b` with sums in f32, where `a` is m by k and `out` is m by n, both row-major. So is `b`, as k by n, or as
/// n by k if it is transposed. With a bias, the epilogue adds that to each row and applies GELU in its tanh form.
///
/// cuBLASLt's matrices are column-major, so it computes the transpose of `out`, and its A is `b`.
template <class T>
class LtProduct {
 public:
  LtProduct(const cube::Device& device, cube::i64 m, cube::i64 n, cube::i64 k, bool is_b_transposed,
            const cube::Buffer<T>& bias)
      : device_(device), bias_(bias), workspace_(device.empty<cube::u8>(workspace_bytes)) {
    cube::call_native(device, [&](cudaStream_t) {
      handle_ = create(cublasLtCreate, cublasLtDestroy);
      b_ = is_b_transposed ? layout(k, n) : layout(n, k);
      a_ = layout(k, m);
      out_ = layout(n, m);
      operation_ = create(cublasLtMatmulDescCreate, cublasLtMatmulDescDestroy, CUBLAS_COMPUTE_32F, CUDA_R_32F);
      set<std::int32_t>(CUBLASLT_MATMUL_DESC_TRANSA, is_b_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
      if (bias.size() != 0) {
        set<std::uint32_t>(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_GELU_BIAS);
        set<const void*>(CUBLASLT_MATMUL_DESC_BIAS_POINTER, cube::native_pointer(bias));
      }
      find_algorithms();
    });
  }

  std::size_t algorithms() const { return algorithms_.size(); }

  void run(std::size_t algorithm, const cube::Buffer<T>& a, const cube::Buffer<T>& b,
           const cube::Buffer<T>& out) const {
    const auto multiply = [&](cudaStream_t stream, const T* left, const T* right, T* product, cube::u8* workspace) {
      const float one = 1, zero = 0;
      check(cublasLtMatmul(handle_.get(), operation_.get(), &one, right, b_.get(), left, a_.get(), &zero, product,
                           out_.get(), product, out_.get(), &algorithms_[algorithm].algo, workspace, workspace_bytes,
                           stream));
    };
    cube::call_native(device_, multiply, a, b, out, workspace_);
  }

 private:
  /// What NVIDIA recommends for an H100.
  static constexpr std::uint64_t workspace_bytes = 32 << 20;
  static constexpr int max_algorithms = 8;

  template <class Handle>
  using Owner = std::shared_ptr<std::remove_pointer_t<Handle>>;

  static void check(cublasStatus_t status) {
    if (status != CUBLAS_STATUS_SUCCESS)
      throw std::runtime_error(std::string("cuBLASLt: ") + cublasLtGetStatusString(status));
  }

  template <class Create, class Handle, class... A>
  static Owner<Handle> create(Create make, cublasStatus_t (*destroy)(Handle), A... arguments) {
    Handle handle = nullptr;
    check(make(&handle, arguments...));
    return {handle, destroy};
  }

  static Owner<cublasLtMatrixLayout_t> layout(cube::i64 rows, cube::i64 columns) {
    static_assert(std::is_same_v<T, cube::bf16> || std::is_same_v<T, cube::f32>);
    const cudaDataType type = std::is_same_v<T, cube::bf16> ? CUDA_R_16BF : CUDA_R_32F;
    return create(cublasLtMatrixLayoutCreate, cublasLtMatrixLayoutDestroy, type, rows, columns, rows);
  }

  template <class Value>
  void set(cublasLtMatmulDescAttributes_t attribute, Value value) {
    check(cublasLtMatmulDescSetAttribute(operation_.get(), attribute, &value, sizeof value));
  }

  void find_algorithms() {
    const auto preference = create(cublasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceDestroy);
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check(cublasLtMatmulPreferenceSetAttribute(preference.get(), attribute, &value, sizeof value));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
    // Where k is split, the parts must be added in f32, as cube adds them.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});

    algorithms_.resize(max_algorithms);
    int found = 0;
    check(cublasLtMatmulAlgoGetHeuristic(handle_.get(), operation_.get(), b_.get(), a_.get(), out_.get(), out_.get(),
                                         preference.get(), max_algorithms, algorithms_.data(), &found));
    algorithms_.resize(found);
    std::erase_if(algorithms_, [](const auto& result) { return result.state != CUBLAS_STATUS_SUCCESS; });
    if (algorithms_.empty()) throw std::runtime_error("cuBLASLt has no algorithm for this product");
  }

  cube::Device device_;
  cube::Buffer<T> bias_;
  cube::Buffer<cube::u8> workspace_;
  Owner<cublasLtHandle_t> handle_;
  Owner<cublasLtMatmulDesc_t> operation_;
  Owner<cublasLtMatrixLayout_t> a_, b_, out_;
  std::vector<cublasLtMatmulHeuristicResult_t> algorithms_;
};

}  // namespace bench
