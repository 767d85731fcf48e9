#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>

#include "cuda/context.hpp"
#include "cuda/cublas.hpp"
#include "runtime/engine.hpp"

namespace kiln::detail::cuda {

/// A device's matrix products. It chooses an algorithm the first time it meets a product. Any thread may
/// call.
class Matmuls {
 public:
  explicit Matmuls(Context& context) : context_(context), cublas_(context) {}

  /// As `runtime::Driver::run_tuned`.
  runtime::Arrays run(runtime::Engine& engine, const ops::Matmul& op, const TensorSpec& result,
                      std::span<const runtime::ArrayRef> inputs);

 private:
  std::unique_ptr<Algorithm> choose(runtime::Engine& engine, const Gemm& gemm, const Addresses& addresses);

  Context& context_;
  Cublas cublas_;
  Choices<Gemm> algorithms_;
  std::atomic<std::int64_t> products_met_ = 0;
};

}  // namespace kiln::detail::cuda
