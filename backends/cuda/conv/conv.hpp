#pragma once

#include "cuda/api/context.hpp"
#include "cuda/compile/compiler.hpp"
#include "cuda/conv/cudnn.hpp"
#include "cuda/conv/dgrad_phases.hpp"
#include "cuda/conv/problem.hpp"
#include "runtime/engine.hpp"

namespace kiln::detail::cuda {

/// A device's convolutions, for which cuDNN's algorithms compete with Kiln's own. Any thread may call.
class Convolutions {
 public:
  Convolutions(PrimaryContext& context, Compiler& compiler)
      : context_(context), compiler_(compiler), cudnn_(context), dgrad_(context, compiler) {}

  /// Runs the fastest candidate, or returns no results if there is none. The result is channels-last.
  runtime::Arrays run(runtime::Engine& engine, const ops::Call& call, ConvProblem::Pass pass,
                      const ops::Conv& conv, std::span<const runtime::ArrayRef> inputs);

 private:
  runtime::Candidates candidates(const ConvProblem& problem, double multiply_adds);

  PrimaryContext& context_;
  Compiler& compiler_;
  Cudnn cudnn_;
  DgradPhases dgrad_;
};

}  // namespace kiln::detail::cuda
