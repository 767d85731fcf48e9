#include "cuda/conv/rewrites.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "core/arithmetic.hpp"
#include "runtime/engine.hpp"

namespace kiln::detail::cuda {
namespace {

using Pass = ConvProblem::Pass;
using runtime::ArrayRef;

constexpr std::size_t workspace_alignment = 256;

ops::WindowAxis evenly_padded(ops::WindowAxis axis) {
  // Any of `stride` paddings after the input gives the window its number of steps.
  const std::int64_t least_after =
      (axis.output - 1) * axis.stride - axis.padding + (axis.size - 1) * axis.dilation + 1 - axis.input;
  const std::int64_t after = std::clamp(axis.padding, least_after, least_after + axis.stride - 1);
  axis.input += std::abs(after - axis.padding);
  axis.padding = std::min(axis.padding, after);
  return axis;
}

}  // namespace

ConvProblem evenly_padded(const ConvProblem& problem) {
  ConvProblem even = problem;
  for (ops::WindowAxis& axis : even.window.axes) axis = evenly_padded(axis);
  return even;
}

runtime::Candidate with_own_padding(const PrimaryContext& context, runtime::Candidate candidate,
                                    const ConvProblem& problem) {
  const ops::Window even = evenly_padded(problem).window;
  if (even == problem.window) return candidate;

  // The enlarged x lies behind the candidate's own workspace.
  Shape shape{problem.batch, problem.in_channels};
  for (int i = 0; i < even.rank; ++i) shape.push_back(even.axes[i].input);
  const std::size_t start = round_up(candidate.workspace_bytes, workspace_alignment);
  const std::size_t bytes = TensorSpec{shape, problem.dtype}.bytes();
  Layout whole = Layout::dense(shape, channels_last(shape.rank()));
  whole.offset = static_cast<std::int64_t>(start / size_of(problem.dtype));
  Layout inside = whole;
  for (int i = 0; i < even.rank; ++i) {
    const ops::WindowAxis& axis = problem.window.axes[i];
    inside = inside.sliced(2 + i, axis.padding - even.axes[i].padding, axis.input, 1);
  }

  candidate.workspace_bytes = start + bytes;
  candidate.run = [=, &context, run = std::move(candidate.run)](const runtime::Operands& given,
                                                                const Ref<runtime::Allocation>& workspace) {
    const ArrayRef enlarged = ArrayRef::make(workspace, whole, problem.dtype);
    if (problem.pass == Pass::data_grad) {
      run({given.engine, given.call, given.inputs, *enlarged}, workspace);
      return given.engine.copy(*view_of(*enlarged, inside), given.result);
    }
    runtime::Arrays inputs{given.inputs[0], given.inputs[1]};
    check(api().cuMemsetD8Async(device_pointer(enlarged->data()), 0, bytes, context.stream()), "fill memory");
    const ArrayRef x = std::exchange(inputs[problem.pass == Pass::forward ? 0 : 1], enlarged);
    given.engine.copy(*x, *view_of(*enlarged, inside));
    run({given.engine, given.call, inputs, given.result}, workspace);
  };
  return candidate;
}

}  // namespace kiln::detail::cuda
