#include "cuda/matmul/cublas.hpp"

#include <cublasLt.h>

#include <optional>
#include <utility>

#include "core/fail.hpp"

namespace kiln::detail::cuda {
namespace {

/// NVIDIA recommends this much for Hopper, and older GPUs use less.
constexpr std::uint64_t max_workspace_bytes = std::uint64_t{32} << 20;
constexpr int max_candidates = 8;

struct CublasApi {
  SharedLibrary library;

  KILN_DETAIL_IMPORT(library, cublasLtGetStatusString);
  KILN_DETAIL_IMPORT(library, cublasLtGetVersion);
  KILN_DETAIL_IMPORT(library, cublasLtCreate);
  KILN_DETAIL_IMPORT(library, cublasLtDestroy);
  KILN_DETAIL_IMPORT(library, cublasLtMatrixLayoutCreate);
  KILN_DETAIL_IMPORT(library, cublasLtMatrixLayoutDestroy);
  KILN_DETAIL_IMPORT(library, cublasLtMatrixLayoutSetAttribute);
  KILN_DETAIL_IMPORT(library, cublasLtMatmulDescCreate);
  KILN_DETAIL_IMPORT(library, cublasLtMatmulDescDestroy);
  KILN_DETAIL_IMPORT(library, cublasLtMatmulDescSetAttribute);
  KILN_DETAIL_IMPORT(library, cublasLtMatmulPreferenceCreate);
  KILN_DETAIL_IMPORT(library, cublasLtMatmulPreferenceDestroy);
  KILN_DETAIL_IMPORT(library, cublasLtMatmulPreferenceSetAttribute);
  KILN_DETAIL_IMPORT(library, cublasLtMatmulAlgoGetHeuristic);
  KILN_DETAIL_IMPORT(library, cublasLtMatmul);
};

const std::optional<CublasApi>& cublas() {
  static const auto functions = []() -> std::optional<CublasApi> {
    try {
      return CublasApi{open_toolkit_library("cublasLt")};
    } catch (const Error& error) {
      warn_of_slow_kernels("matrix products", "cuBLASLt", error);
      return std::nullopt;
    }
  }();
  return functions;
}

void check(cublasStatus_t status, std::string_view action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  const std::string message =
      fmt::format("matmul: cuBLASLt could not {}: {}", action, cublas()->cublasLtGetStatusString(status));
  if (status == CUBLAS_STATUS_ALLOC_FAILED) throw OutOfMemory(message);
  throw Error(message);
}

template <class Handle>
using Descriptor = Owned<Handle, cublasStatus_t>;

template <class Value>
void set(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t name, Value value) {
  check(cublas()->cublasLtMatrixLayoutSetAttribute(layout, name, &value, sizeof value), "describe a matrix");
}

template <class Value>
void set(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name, Value value) {
  check(cublas()->cublasLtMatmulDescSetAttribute(operation, name, static_cast<const void*>(&value),
                                                 sizeof(Value)),
        "describe a product");
}

template <class Value>
void set(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t name, Value value) {
  check(cublas()->cublasLtMatmulPreferenceSetAttribute(preference, name, &value, sizeof value),
        "take a preference");
}

cudaDataType_t data_type(DType dtype) {
  switch (dtype) {
    case DType::f16: return CUDA_R_16F;
    case DType::bf16: return CUDA_R_16BF;
    case DType::f32: return CUDA_R_32F;
    default: return CUDA_R_64F;
  }
}

// cuBLASLt is column-major, so it sees each row-major matrix as its transpose. It is therefore asked for
// result' = b' @ a': our b is its A and our a is its B.

Descriptor<cublasLtMatrixLayout_t> describe_matrix(const Gemm& gemm, const MatrixLayout& matrix,
                                                   std::int64_t rows, std::int64_t columns) {
  if (!matrix.transposed) std::swap(rows, columns);
  cublasLtMatrixLayout_t layout = nullptr;
  check(cublas()->cublasLtMatrixLayoutCreate(&layout, data_type(gemm.dtype), rows, columns, matrix.leading),
        "describe a matrix");
  Descriptor<cublasLtMatrixLayout_t> owner(layout, cublas()->cublasLtMatrixLayoutDestroy);
  if (gemm.batch > 1) {
    set(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(gemm.batch));
    set(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  }
  return owner;
}

Descriptor<cublasLtMatmulDesc_t> describe_operation(const Gemm& gemm, const std::byte* addend) {
  const cublasComputeType_t single = gemm.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  cublasLtMatmulDesc_t operation = nullptr;
  check(cublas()->cublasLtMatmulDescCreate(&operation, gemm.dtype == DType::f64 ? CUBLAS_COMPUTE_64F : single,
                                           data_type(compute_type(gemm.dtype))),
        "describe a product");
  Descriptor<cublasLtMatmulDesc_t> owner(operation, cublas()->cublasLtMatmulDescDestroy);
  set(operation, CUBLASLT_MATMUL_DESC_TRANSA, gemm.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(operation, CUBLASLT_MATMUL_DESC_TRANSB, gemm.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  if (gemm.addend == Gemm::Addend::bias) {
    set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE,
        gemm.relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS);
    // The heuristics take the bias's alignment from this address.
    set(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, addend);
  } else if (gemm.relu) {
    set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_RELU);
  }
  return owner;
}

Descriptor<cublasLtMatmulPreference_t> describe_preference(const Gemm& gemm) {
  cublasLtMatmulPreference_t preference = nullptr;
  check(cublas()->cublasLtMatmulPreferenceCreate(&preference), "take a preference");
  Descriptor<cublasLtMatmulPreference_t> owner(preference, cublas()->cublasLtMatmulPreferenceDestroy);
  set(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, max_workspace_bytes);
  const auto [a, b, addend, result] = gemm.alignments;
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, b);
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, a);
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, addend);
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, result);
  // The other split-K schemes round the partial sums to the result's type.
  if (is_half(gemm.dtype)) {
    set(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  }
  return owner;
}

/// The descriptors that all algorithms for a product share.
struct Description {
  Description(const Gemm& gemm, const Addresses& addresses)
      : operation(describe_operation(gemm, addresses[2])),
        a(describe_matrix(gemm, gemm.a, gemm.m, gemm.k)),
        b(describe_matrix(gemm, gemm.b, gemm.k, gemm.n)),
        addend(describe_matrix(gemm, gemm.addend == Gemm::Addend::matrix ? gemm.addend_matrix : dense(gemm),
                               gemm.m, gemm.n)),
        result(describe_matrix(gemm, dense(gemm), gemm.m, gemm.n)) {}

  static MatrixLayout dense(const Gemm& gemm) { return {.leading = gemm.n, .batch_stride = gemm.m * gemm.n}; }

  /// Held during a launch, because the operation carries the address of the bias.
  Mutex mutex;
  Descriptor<cublasLtMatmulDesc_t> operation;
  Descriptor<cublasLtMatrixLayout_t> a;
  Descriptor<cublasLtMatrixLayout_t> b;
  Descriptor<cublasLtMatrixLayout_t> addend;
  Descriptor<cublasLtMatrixLayout_t> result;
};

class CublasAlgorithm final : public Algorithm {
 public:
  CublasAlgorithm(const PrimaryContext& context, cublasLtHandle_t handle, const Gemm& gemm,
                  std::shared_ptr<Description> description, const cublasLtMatmulHeuristicResult_t& choice)
      : context_(context),
        handle_(handle),
        dtype_(gemm.dtype),
        addend_(gemm.addend),
        description_(std::move(description)),
        choice_(choice) {}

  std::size_t workspace_bytes() const override { return choice_.workspaceSize; }

  void launch(const Addresses& addresses, std::byte* workspace) const override {
    dtype_ == DType::f64 ? multiply<double>(addresses, workspace) : multiply<float>(addresses, workspace);
  }

 private:
  template <class Scale>
  void multiply(const Addresses& addresses, std::byte* workspace) const {
    const auto [a, b, addend, result] = addresses;
    const bool adds_matrix = addend_ == Gemm::Addend::matrix;
    const Scale alpha = 1;
    const Scale beta = adds_matrix ? 1 : 0;
    Description& described = *description_;
    const std::lock_guard lock(described.mutex);
    if (addend_ == Gemm::Addend::bias)
      set(described.operation.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, addend);
    check(cublas()->cublasLtMatmul(handle_, described.operation.get(), &alpha, b, described.b.get(), a,
                                   described.a.get(), &beta, adds_matrix ? addend : result,
                                   described.addend.get(), result, described.result.get(), &choice_.algo,
                                   workspace, choice_.workspaceSize, context_.stream()),
          "multiply");
  }

  const PrimaryContext& context_;
  cublasLtHandle_t handle_;
  DType dtype_;
  Gemm::Addend addend_;
  std::shared_ptr<Description> description_;
  cublasLtMatmulHeuristicResult_t choice_;
};

}  // namespace

bool Cublas::is_installed() { return cublas().has_value(); }

cublasLtHandle_t Cublas::handle() {
  const std::lock_guard lock(mutex_);
  if (!handle_) {
    cublasLtHandle_t handle = nullptr;
    check(cublas()->cublasLtCreate(&handle), "start");
    handle_.reset(handle, cublas()->cublasLtDestroy);
  }
  return handle_.get();
}

runtime::Candidates Cublas::candidates(const Gemm& gemm, const Addresses& addresses) {
  const auto described = std::make_shared<Description>(gemm, addresses);
  std::array<cublasLtMatmulHeuristicResult_t, max_candidates> choices{};
  int count = 0;
  const cublasStatus_t status = cublas()->cublasLtMatmulAlgoGetHeuristic(
      handle(), described->operation.get(), described->b.get(), described->a.get(), described->addend.get(),
      described->result.get(), describe_preference(gemm).get(), max_candidates, choices.data(), &count);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE) return {};
  check(status, "propose an algorithm");

  Algorithms algorithms;
  for (int i = 0; i < count; ++i) {
    if (choices[i].state != CUBLAS_STATUS_SUCCESS) continue;
    algorithms.push_back(std::make_unique<CublasAlgorithm>(context_, handle(), gemm, described, choices[i]));
  }
  return as_candidates(context_, "cublas", cublas()->cublasLtGetVersion(), std::move(algorithms));
}

}  // namespace kiln::detail::cuda
