#pragma once

#include <memory>

#include "cuda/compiler.hpp"
#include "cuda/context.hpp"
#include "cuda/conv/cudnn.hpp"
#include "cuda/conv/problem.hpp"
#include "cuda/tuner.hpp"
#include "runtime/engine.hpp"

namespace kiln::detail::cuda {

/// A device's convolutions. The first time it meets one, cuDNN's algorithms compete with Kiln's own for it.
/// Any thread may call.
class Convolutions {
 public:
  Convolutions(Context& context, Compiler& compiler)
      : context_(context), compiler_(compiler), cudnn_(context) {}

  /// As `runtime::Driver::run_tuned`. The result is channels-last.
  runtime::Arrays run(runtime::Engine& engine, ConvProblem::Pass pass, const ops::Conv& conv,
                      const TensorSpec& result, std::span<const runtime::ArrayRef> inputs);

 private:
  std::unique_ptr<Algorithm> choose(runtime::Engine& engine, const ConvProblem& problem,
                                    const Addresses& addresses);

  Context& context_;
  Compiler& compiler_;
  Cudnn cudnn_;
  Choices<ConvProblem> algorithms_;
};

}  // namespace kiln::detail::cuda
