#pragma once

#include <memory>

#include "core/fork.hpp"
#include "cuda/api/algorithm.hpp"
#include "cuda/api/context.hpp"
#include "cuda/conv/problem.hpp"

namespace kiln::detail::cuda {

struct CudnnHandles;

/// cuDNN on one device. Any thread may call, with the context current.
class Cudnn {
 public:
  /// Throws an `Error` if cuDNN is not installed.
  static std::size_t version();

  explicit Cudnn(const PrimaryContext& context) : context_(context) {}

  /// Lists cuDNN's algorithms for the precision asked for, best first, or none if it is not installed.
  runtime::Candidates candidates(const ConvProblem& problem);

 private:
  /// Creates the handles on first use. Returns null if the library does not start.
  std::shared_ptr<CudnnHandles> handles();

  const PrimaryContext& context_;
  Mutex mutex_;
  std::shared_ptr<CudnnHandles> handles_;
};

}  // namespace kiln::detail::cuda
