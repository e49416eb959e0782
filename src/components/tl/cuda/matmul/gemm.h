// Matrix products by cuBLASLt. That library is large, so it is loaded only on first use.
#pragma once

#include <cublasLt.h>

#include "base/types.h"

// Whether a GemmShape may have scales, which came with cuBLAS 12.9.
#define STRETTO_GEMM_TAKES_SCALES (CUBLAS_VERSION >= 120900)

namespace stretto::gpu {

// The shape of a batched product: `batch` times, `rows` vectors of A with the same `columns`
// vectors of B, into row-major BF16. Strides count elements.
struct GemmShape {
  cudaDataType_t input;
  std::uint64_t rows;
  std::uint64_t columns;
  std::uint64_t k;
  std::uint64_t a_stride;
  std::uint64_t b_stride;
  bool fast_accumulation = false;
  std::uint32_t batch = 1;
  std::uint64_t a_batch_stride = 0;
  std::uint64_t out_batch_stride = 0;
  const float* row_scales = nullptr;
  const float* column_scales = nullptr;

  bool operator==(const GemmShape&) const = default;
};

// One cuBLASLt product of a fixed shape, with its kernel chosen. Construct and use it with its GPU
// current. All pointers are aligned to 16 bytes.
class Gemm {
 public:
  static constexpr std::size_t workspace_bytes = 32 * mib;

  // `open_library` and the constructor fail with UCC_ERR_NOT_SUPPORTED if cuBLASLt is missing, or
  // has no kernel for the shape.
  static void open_library();
  explicit Gemm(const GemmShape& shape);

  const GemmShape& shape() const { return shape_; }
  void enqueue(const void* a, const void* b, void* out, void* workspace, cudaStream_t stream) const;

 private:
  void describe();
  void choose_kernel();

  GemmShape shape_;
  cublasLtHandle_t handle_;
  cublasLtMatmulDescOpaque_t operation_{};
  cublasLtMatrixLayoutOpaque_t a_{};
  cublasLtMatrixLayoutOpaque_t b_{};
  cublasLtMatrixLayoutOpaque_t out_{};
  cublasLtMatmulAlgo_t kernel_{};
};

}  // namespace stretto::gpu
