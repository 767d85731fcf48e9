#include "cuda/conv/conv.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "cuda/conv/rewrites.hpp"
#include "cuda/conv/thin.hpp"
#include "kiln/runtime/settings.hpp"
#include "runtime/precision.hpp"
#include "runtime/run/op.hpp"
#include "runtime/tuning/key.hpp"

namespace kiln::detail::cuda {
namespace {

using Pass = ConvProblem::Pass;

/// A data gradient's kernel takes most of a second to compile, which so few multiply-adds never win back. Nor
/// do they pay for the launches that regroup an image.
constexpr double small_work = 1 << 26;

ConvProblem problem_of(Pass pass, const ops::Conv& conv, const runtime::Operands& operands) {
  const Shape& result = operands.result.shape();
  const Shape& x = pass == Pass::data_grad ? result : operands.inputs[pass == Pass::forward ? 0 : 1]->shape();
  const Shape& y = pass == Pass::forward ? result : operands.inputs[0]->shape();
  ConvProblem problem{.pass = pass,
                      .dtype = operands.result.dtype(),
                      .batch = x[0],
                      .in_channels = x[1],
                      .out_channels = y[1],
                      .groups = conv.groups,
                      .window = conv.window,
                      .tf32 = operands.result.dtype() == DType::f32 && get_tf32(),
                      .deterministic = get_deterministic()};
  std::ranges::transform(addresses_of(operands), problem.alignments.begin(), runtime::alignment_of);
  return problem;
}

}  // namespace

runtime::Candidates Convolutions::candidates(const ConvProblem& problem, double multiply_adds) {
  runtime::Candidates library = cudnn_.candidates(problem);
  // Without a stride there is only one phase, and cuDNN is at its best.
  const bool is_strided =
      std::ranges::any_of(problem.window.axes, [](const ops::WindowAxis& axis) { return axis.stride > 1; });
  const std::size_t worth_compiling = !is_strided && !library.empty() ? 0
                                      : multiply_adds < small_work    ? 1
                                                                      : 4;
  runtime::Candidates own = dgrad_.candidates(problem, worth_compiling);
  if (is_thin(problem))
    own.push_back(as_candidate(context_, "thin", load_thin_conv(context_, compiler_, problem)));
  std::ranges::move(library, std::back_inserter(own));
  if (const std::optional<ConvProblem> wide = regrouped(problem)) {
    for (runtime::Candidate& candidate : cudnn_.candidates(*wide)) {
      own.push_back(with_regrouping(context_, std::move(candidate), problem));
      own.back().is_promising = multiply_adds >= small_work;
    }
  }
  return own;
}

runtime::Arrays Convolutions::run(runtime::Engine& engine, const ops::Call& call, Pass pass,
                                  const ops::Conv& conv, std::span<const runtime::ArrayRef> inputs) {
  const TensorSpec& result = call.results[0];
  if (!is_floating(result.dtype)) return {};
  // The engine's depthwise kernels are faster than cuDNN's, whose plans also take about a second each to
  // build.
  if (runtime::is_depthwise(call, inputs) &&
      runtime::Precision::current().forced(runtime::tuned_op(call)).empty())
    return {};
  const AxisOrder order = channels_last(result.shape.rank());
  // Some of cuDNN's engines for this case round on the way, and no note of theirs says so.
  const bool widens =
      pass == Pass::weight_grad && result.dtype == DType::f16 && conv.groups > 1 && result.shape[1] == 1;
  const DType dtype = widens ? DType::f32 : result.dtype;
  const runtime::Arrays dense{engine.densify(inputs[0], order, dtype),
                              engine.densify(inputs[1], order, dtype)};
  runtime::ArrayRef output = engine.allocate({result.shape, dtype}, order);

  const runtime::Operands operands{engine, call, dense, *output};
  const PrimaryContext::Scope scope(context_);
  const auto list = [&] { return candidates(problem_of(pass, conv, operands), multiply_adds(operands)); };
  if (!engine.tuner().run(operands, list)) return {};
  return runtime::Arrays::of(engine.densify(std::move(output), order, result.dtype));
}

}  // namespace kiln::detail::cuda
