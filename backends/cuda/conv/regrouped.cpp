#include "cuda/conv/rewrites.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/arithmetic.hpp"
#include "core/shape_math.hpp"
#include "runtime/engine.hpp"
#include "runtime/run/op.hpp"

namespace kiln::detail::cuda {
namespace {

using Pass = ConvProblem::Pass;
using runtime::Array;
using runtime::ArrayRef;

constexpr std::int64_t most_channels = 4;
/// This limit keeps the regrouped x within a few times the size of the result.
constexpr std::int64_t most_regrouped_channels = 256;
constexpr std::size_t workspace_alignment = 256;

/// A copy of x or of the weights that is padded with zeros to whole groups, and one that is regrouped. Both
/// lie in the workspace, from `start` to `end`.
class Regrouping {
 public:
  Regrouping(const ConvProblem& problem, bool is_of_weights, std::size_t start) : dtype_(problem.dtype) {
    const ops::Window& window = problem.window;
    const std::int64_t count = is_of_weights ? problem.out_channels : problem.batch;
    const auto channels = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(problem.in_channels));
    Shape padded{count, channels};
    Shape places;
    Shape group;
    for (int i = 0; i < window.rank; ++i) {
      const ops::WindowAxis& axis = window.axes[i];
      const std::int64_t taps = ceil_div(axis.size, axis.stride);
      const std::int64_t outputs = is_of_weights ? 1 : axis.output;
      padded.push_back(
          std::max((outputs + taps - 1) * axis.stride, is_of_weights ? 0 : axis.padding + axis.input));
      places.push_back(i + 1 < window.rank ? outputs + taps - 1 : outputs);
      group.push_back(i + 1 < window.rank ? axis.stride : taps * axis.stride);
    }
    end_ = start;
    padded_ = reserve(padded);
    regrouped_ = reserve(concat_shapes({count, group.numel() * channels}, places));

    inside_ = padded_.sliced(1, 0, problem.in_channels, 1);
    groups_ = {concat_shapes(concat_shapes({count}, places), concat_shapes(group, {channels})),
               {padded_.strides[0]},
               padded_.offset};
    for (int i = 0; i < window.rank; ++i) {
      const ops::WindowAxis& axis = window.axes[i];
      inside_ = is_of_weights ? inside_.sliced(i + 2, 0, axis.size, 1)
                              : inside_.sliced(i + 2, axis.padding, axis.input, 1);
      groups_.strides.push_back(padded_.strides[i + 2] * axis.stride);
    }
    for (int i = 0; i < window.rank; ++i) groups_.strides.push_back(padded_.strides[i + 2]);
    groups_.strides.push_back(1);
    dense_groups_ = Layout::dense(groups_.shape);
    dense_groups_.offset = regrouped_.offset;
  }

  std::size_t end() const { return end_; }
  const Shape& shape() const { return regrouped_.shape; }
  ArrayRef regrouped(const Ref<runtime::Allocation>& workspace) const { return in(workspace, regrouped_); }

  ArrayRef gather(const PrimaryContext& context, runtime::Engine& engine, const Array& source,
                  const Ref<runtime::Allocation>& workspace) const {
    const ArrayRef padded = in(workspace, padded_);
    check(api().cuMemsetD8Async(device_pointer(padded->data()), 0, padded->spec().bytes(), context.stream()),
          "fill memory");
    engine.copy(source, *in(workspace, inside_));
    engine.copy(*in(workspace, groups_), *in(workspace, dense_groups_));
    return regrouped(workspace);
  }

  /// Undoes `gather`. That works only for the weights, whose groups do not overlap.
  void scatter(runtime::Engine& engine, const Ref<runtime::Allocation>& workspace,
               const Array& target) const {
    engine.copy(*in(workspace, dense_groups_), *in(workspace, groups_));
    engine.copy(*in(workspace, inside_), target);
  }

 private:
  Layout reserve(const Shape& shape) {
    const std::size_t first = round_up(end_, workspace_alignment);
    Layout layout = Layout::dense(shape, channels_last(shape.rank()));
    layout.offset = static_cast<std::int64_t>(first / size_of(dtype_));
    end_ = first + TensorSpec{shape, dtype_}.bytes();
    return layout;
  }

  ArrayRef in(const Ref<runtime::Allocation>& workspace, const Layout& layout) const {
    return ArrayRef::make(workspace, layout, dtype_);
  }

  DType dtype_;
  std::size_t end_;
  /// These are the padded copy, the source's region within it, and a view of its pixels group by group.
  Layout padded_, inside_, groups_;
  Layout regrouped_, dense_groups_;
};

}  // namespace

std::optional<ConvProblem> regrouped(const ConvProblem& problem) {
  const std::span axes = std::span(problem.window.axes).first(problem.window.rank);
  const auto suits = [](const ops::WindowAxis& axis) {
    return axis.dilation == 1 && axis.padding >= 0 && axis.stride <= axis.size &&
           axis.size <= most_regrouped_channels;
  };
  if (problem.pass == Pass::data_grad || !(is_half(problem.dtype) || problem.tf32) || problem.groups > 1 ||
      problem.in_channels > most_channels || axes.back().stride == 1 || !std::ranges::all_of(axes, suits))
    return std::nullopt;

  const Shape x = Regrouping(problem, false, 0).shape();
  const Shape weights = Regrouping(problem, true, 0).shape();
  if (x[1] > most_regrouped_channels) return std::nullopt;
  ConvProblem wide = problem;
  wide.in_channels = x[1];
  for (int i = 0; i < problem.window.rank; ++i)
    wide.window.axes[i] = {.input = x[i + 2], .output = axes[i].output, .size = weights[i + 2]};
  wide.alignments[0] = wide.alignments[1] = 16;
  return wide;
}

runtime::Candidate with_regrouping(const PrimaryContext& context, runtime::Candidate candidate,
                                   const ConvProblem& problem) {
  const Regrouping x(problem, false, candidate.workspace_bytes);
  const Regrouping weights(problem, true, x.end());
  const bool has_zero_taps = std::ranges::any_of(
      problem.window.axes, [](const ops::WindowAxis& axis) { return axis.size % axis.stride != 0; });
  candidate.name.insert(0, "regrouped/");
  candidate.workspace_bytes = weights.end();
  candidate.run = [&context, x, weights, has_zero_taps, pass = problem.pass, run = std::move(candidate.run)](
                      const runtime::Operands& given, const Ref<runtime::Allocation>& workspace) {
    runtime::Engine& engine = given.engine;
    if (pass == Pass::forward) {
      const runtime::Arrays inputs{x.gather(context, engine, *given.inputs[0], workspace),
                                   weights.gather(context, engine, *given.inputs[1], workspace)};
      run({engine, given.call, inputs, given.result}, workspace);
      if (has_zero_taps)
        runtime::redo_spoiled_pixels(engine, std::get<ops::Conv>(given.call.op), given.inputs, given.result);
      return;
    }
    const runtime::Arrays inputs{given.inputs[0], x.gather(context, engine, *given.inputs[1], workspace)};
    run({engine, given.call, inputs, *weights.regrouped(workspace)}, workspace);
    weights.scatter(engine, workspace, given.result);
  };
  return candidate;
}

}  // namespace kiln::detail::cuda
