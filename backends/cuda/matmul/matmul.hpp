#pragma once

#include <span>

#include "cuda/api/context.hpp"
#include "cuda/matmul/cublas.hpp"
#include "runtime/engine.hpp"

namespace kiln::detail::cuda {

/// A device's matrix products. Any thread may call.
class Matmuls {
 public:
  explicit Matmuls(PrimaryContext& context) : context_(context), cublas_(context) {}

  /// Runs the fastest candidate, or returns no results if cuBLASLt cannot take the call.
  runtime::Arrays run(runtime::Engine& engine, const ops::Call& call, const ops::Matmul& op,
                      std::span<const runtime::ArrayRef> inputs);

 private:
  runtime::Candidates candidates(Gemm gemm, const runtime::Operands& operands);

  PrimaryContext& context_;
  Cublas cublas_;
};

}  // namespace kiln::detail::cuda
