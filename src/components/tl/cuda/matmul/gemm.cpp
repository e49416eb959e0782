#include "components/tl/cuda/matmul/gemm.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <map>
#include <mutex>

#include "base/error.h"

#define STRETTO_BLAS_FUNCTION(member, name) \
  decltype(&(name)) member = reinterpret_cast<decltype(&(name))>(find(#name))

namespace stretto::gpu {
namespace {

// cuBLASLt's entry points, looked up with dlsym.
class Blas {
  static void* open() {
    const std::string name = fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR);
    void* library = dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (library == nullptr) {
      fail(UCC_ERR_NOT_SUPPORTED, "a matmul needs cuBLASLt on the library path: {}", dlerror());
    }
    return library;
  }

  void* find(const char* symbol) const {
    void* address = dlsym(library_, symbol);
    if (address == nullptr) {
      fail(UCC_ERR_NOT_SUPPORTED, "this cuBLASLt lacks {}", symbol);
    }
    return address;
  }

  void* library_ = open();

 public:
  STRETTO_BLAS_FUNCTION(create, cublasLtCreate);
  STRETTO_BLAS_FUNCTION(status_string, cublasLtGetStatusString);
  STRETTO_BLAS_FUNCTION(init_operation, cublasLtMatmulDescInit_internal);
  STRETTO_BLAS_FUNCTION(set_operation, cublasLtMatmulDescSetAttribute);
  STRETTO_BLAS_FUNCTION(init_layout, cublasLtMatrixLayoutInit_internal);
  STRETTO_BLAS_FUNCTION(set_layout, cublasLtMatrixLayoutSetAttribute);
  STRETTO_BLAS_FUNCTION(init_preference, cublasLtMatmulPreferenceInit_internal);
  STRETTO_BLAS_FUNCTION(set_preference, cublasLtMatmulPreferenceSetAttribute);
  STRETTO_BLAS_FUNCTION(suggest, cublasLtMatmulAlgoGetHeuristic);
  STRETTO_BLAS_FUNCTION(multiply, cublasLtMatmul);
};

const Blas& blas() {
  static const Blas opened;
  return opened;
}

void check(cublasStatus_t status, std::string_view action) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    fail(UCC_ERR_NO_MESSAGE, "{}: cuBLASLt says: {}", action, blas().status_string(status));
  }
}

// Handles are never destroyed, since that waits for every kernel on the GPU.
cublasLtHandle_t handle_of_current_gpu() {
  static std::mutex mutex;
  static std::map<int, cublasLtHandle_t> handles;
  int device = 0;
  cudaGetDevice(&device);
  const std::scoped_lock lock(mutex);
  cublasLtHandle_t& handle = handles[device];
  if (handle == nullptr) {
    check(blas().create(&handle), "preparing the GPU for a matmul");
  }
  return handle;
}

template <class Setter, class Object, class Attribute, class Value>
void set(Setter setter, Object& object, Attribute attribute, Value value) {
  check(setter(&object, attribute, &value, sizeof value), "describing a matmul");
}

}  // namespace

void Gemm::open_library() { handle_of_current_gpu(); }

Gemm::Gemm(const GemmShape& shape) : shape_(shape), handle_(handle_of_current_gpu()) {
  describe();
  choose_kernel();
}

// cuBLAS is column-major, so it computes the transpose, with our B as its first operand.
void Gemm::describe() {
  check(blas().init_operation(&operation_, sizeof operation_, CUBLAS_COMPUTE_32F, CUDA_R_32F),
        "describing a matmul");
  set(blas().set_operation, operation_, CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  if (shape_.fast_accumulation && shape_.input == CUDA_R_8F_E4M3) {
    set(blas().set_operation, operation_, CUBLASLT_MATMUL_DESC_FAST_ACCUM, std::int8_t{1});
  }
#if STRETTO_GEMM_TAKES_SCALES
  if (shape_.row_scales != nullptr) {
    for (const auto mode : {CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_DESC_B_SCALE_MODE}) {
      set(blas().set_operation, operation_, mode, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
    }
    set(blas().set_operation, operation_, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER,
        shape_.column_scales);
    set(blas().set_operation, operation_, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, shape_.row_scales);
  }
#endif

  const auto lay_out = [&](cublasLtMatrixLayoutOpaque_t& layout, cudaDataType_t type,
                           std::uint64_t length, std::uint64_t vectors, std::uint64_t stride,
                           std::uint64_t batch_stride) {
    check(blas().init_layout(&layout, sizeof layout, type, length, vectors,
                             static_cast<std::int64_t>(stride)),
          "describing a matrix");
    if (shape_.batch > 1) {
      set(blas().set_layout, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, shape_.batch);
      set(blas().set_layout, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, batch_stride);
    }
  };
  lay_out(a_, shape_.input, shape_.k, shape_.rows, shape_.a_stride, shape_.a_batch_stride);
  lay_out(b_, shape_.input, shape_.k, shape_.columns, shape_.b_stride, 0);
  lay_out(out_, CUDA_R_16BF, shape_.columns, shape_.rows, shape_.columns, shape_.out_batch_stride);
}

void Gemm::choose_kernel() {
  constexpr std::uint32_t alignment = 16;
  cublasLtMatmulPreferenceOpaque_t preferences{};
  check(blas().init_preference(&preferences, sizeof preferences), "describing a matmul");
  set(blas().set_preference, preferences, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
      workspace_bytes);
  // The other ways of splitting k add in BF16, or in no fixed order.
  set(blas().set_preference, preferences, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
      CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  for (const auto matrix :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    set(blas().set_preference, preferences, matrix, alignment);
  }
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  const cublasStatus_t status =
      blas().suggest(handle_, &operation_, &b_, &a_, &out_, &out_, &preferences, 1, &best, &found);
  if (status != CUBLAS_STATUS_SUCCESS || found == 0) {
    fail(UCC_ERR_NOT_SUPPORTED, "cuBLASLt has no kernel for {} x {} x {} in {} on this GPU: {}",
         shape_.rows, shape_.columns, shape_.k,
         shape_.input == CUDA_R_16BF ? "BF16" : "FP8, which needs sm_89 or later,",
         blas().status_string(status));
  }
  kernel_ = best.algo;
}

void Gemm::enqueue(const void* a, const void* b, void* out, void* workspace,
                   cudaStream_t stream) const {
  static constexpr float one = 1;
  static constexpr float zero = 0;
  auto& self = const_cast<Gemm&>(*this);  // cuBLASLt only reads the descriptions.
  check(blas().multiply(handle_, &self.operation_, &one, b, &self.b_, a, &self.a_, &zero, out,
                        &self.out_, out, &self.out_, &kernel_, workspace, workspace_bytes, stream),
        "enqueueing a matmul");
}

}  // namespace stretto::gpu
