#pragma once

#include <memory>
#include <mutex>

#include "core/fork.hpp"
#include "cuda/algorithm.hpp"
#include "cuda/context.hpp"
#include "cuda/conv/problem.hpp"

namespace kiln::detail::cuda {

struct CudnnHandles;

/// cuDNN on one device. Any thread may call, with the context current.
class Cudnn {
 public:
  /// An `Error` if there is none.
  static std::size_t version();

  explicit Cudnn(const Context& context) : context_(context) {}

  /// What the library proposes at the precision asked for, best first. Nothing if it is not installed.
  runtime::Candidates candidates(const ConvProblem& problem);

 private:
  /// Made on first use. Null if the library does not start.
  std::shared_ptr<CudnnHandles> handles();

  const Context& context_;
  Mutex mutex_;
  std::shared_ptr<CudnnHandles> handles_;
};

}  // namespace kiln::detail::cuda
