#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "core/fork.hpp"
#include "cuda/api/algorithm.hpp"
#include "cuda/api/context.hpp"
#include "kiln/core/dtype.hpp"

struct cublasLtContext;  // NOLINT(readability-identifier-naming): cuBLASLt's own name.

namespace kiln::detail::cuda {

/// How a batch of matrices lies in memory, in elements. Neighbours in a row are adjacent, or neighbours in a
/// column if it is `transposed`.
struct MatrixLayout {
  bool transposed = false;
  /// The stride of the axis that is not adjacent.
  std::int64_t leading = 0;
  std::int64_t batch_stride = 0;
};

/// `a [batch, m, k] @ b [batch, k, n] + addend`, into a dense row-major result.
struct Gemm {
  /// A bias is one dense row for all rows of the result. A matrix is not transposed.
  enum class Addend : std::uint8_t { none, bias, matrix };

  DType dtype = DType::f32;
  std::int64_t batch = 1;
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  MatrixLayout a = {};
  MatrixLayout b = {};
  Addend addend = Addend::none;
  MatrixLayout addend_matrix = {};
  /// The relu is applied last. In some algorithms it turns NaN into 0.
  bool relu = false;
  /// These are the alignments in bytes of the `Addresses` of a, b, the addend and the result.
  std::array<int, 4> alignments = {};
  bool tf32 = false;
};

/// cuBLASLt on one device. Any thread may call, with the context current.
class Cublas {
 public:
  /// The first call opens the library.
  static bool is_installed();

  explicit Cublas(const PrimaryContext& context) : context_(context) {}

  /// Lists the algorithms that cuBLASLt's heuristics propose, best first.
  runtime::Candidates candidates(const Gemm& gemm, const Addresses& addresses);

 private:
  cublasLtContext* handle();

  const PrimaryContext& context_;
  Mutex mutex_;
  std::shared_ptr<cublasLtContext> handle_;
};

}  // namespace kiln::detail::cuda
