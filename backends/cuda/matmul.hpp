#pragma once

#include <span>

#include "cuda/context.hpp"
#include "cuda/cublas.hpp"
#include "runtime/engine.hpp"

namespace kiln::detail::cuda {

/// A device's matrix products. Any thread may call.
class Matmuls {
 public:
  explicit Matmuls(Context& context) : context_(context), cublas_(context) {}

  /// As `runtime::Driver::run_tuned`.
  runtime::Arrays run(runtime::Engine& engine, const ops::Call& call, const ops::Matmul& op,
                      std::span<const runtime::ArrayRef> inputs);

 private:
  runtime::Candidates candidates(Gemm gemm, const runtime::Operands& operands);

  Context& context_;
  Cublas cublas_;
};

}  // namespace kiln::detail::cuda
