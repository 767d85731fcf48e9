#include "cuda/conv/conv.hpp"

#include <algorithm>
#include <utility>

#include "core/hash.hpp"
#include "cuda/conv/thin.hpp"
#include "kiln/runtime/settings.hpp"

namespace kiln::detail::cuda {
namespace {

using runtime::ArrayRef;

struct Operands {
  const runtime::Array& x;
  const runtime::Array& weight;
  const runtime::Array& y;
};

/// Which of a pass's two inputs and its result stands for which tensor of the convolution.
Operands assign_roles(ConvProblem::Pass pass, const runtime::Array& first, const runtime::Array& second,
                      const runtime::Array& result) {
  switch (pass) {
    case ConvProblem::Pass::forward: return {first, second, result};
    case ConvProblem::Pass::data_grad: return {result, second, first};
    case ConvProblem::Pass::weight_grad: break;
  }
  return {second, result, first};
}

std::size_t hash_of(const ConvProblem& problem) {
  auto hash = static_cast<std::uint64_t>(problem.pass);
  for (const std::int64_t size : {problem.batch, problem.in_channels, problem.out_channels}) {
    hash = hash_combine(hash, size);
  }
  for (const ops::WindowAxis& axis : problem.window.axes) hash = hash_combine(hash, axis.input * axis.size);
  return hash;
}

}  // namespace

std::unique_ptr<Algorithm> Convolutions::choose(runtime::Engine& engine, const ConvProblem& problem,
                                                const Addresses& addresses) {
  Algorithms candidates = cudnn_.algorithms(problem);
  if (is_thin(problem)) candidates.insert(candidates.begin(), load_thin_conv(context_, compiler_, problem));
  return choose_algorithm(context_, engine, std::move(candidates), addresses, !problem.deterministic);
}

runtime::Arrays Convolutions::run(runtime::Engine& engine, ConvProblem::Pass pass, const ops::Conv& conv,
                                  const TensorSpec& result, std::span<const ArrayRef> inputs) {
  if (!is_floating(result.dtype)) return {};
  const AxisOrder order = channels_last(result.shape.rank());
  const ArrayRef first = engine.densify(inputs[0], order, result.dtype);
  const ArrayRef second = engine.densify(inputs[1], order, result.dtype);
  ArrayRef output = engine.allocate(result, order);

  const Operands operands = assign_roles(pass, *first, *second, *output);
  const Addresses addresses = {operands.x.data(), operands.weight.data(), operands.y.data()};
  ConvProblem problem{.pass = pass,
                      .dtype = result.dtype,
                      .batch = operands.x.shape()[0],
                      .in_channels = operands.x.shape()[1],
                      .out_channels = operands.y.shape()[1],
                      .groups = conv.groups,
                      .window = conv.window,
                      .tf32 = result.dtype == DType::f32 && get_tf32(),
                      .deterministic = get_deterministic()};
  std::ranges::transform(addresses, problem.alignments.begin(), alignment_of);

  const Context::Scope scope(context_);
  const Algorithm* const algorithm = algorithms_.find_or_choose(
      context_, problem, hash_of(problem), [&] { return choose(engine, problem, addresses); });
  if (algorithm == nullptr) return {};
  algorithm->run(engine, addresses);
  return runtime::Arrays::of(std::move(output));
}

}  // namespace kiln::detail::cuda
