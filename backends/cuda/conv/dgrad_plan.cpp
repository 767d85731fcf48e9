#include "cuda/conv/dgrad_plan.hpp"

#include <algorithm>
#include <cstdlib>

#include "core/arithmetic.hpp"

namespace kiln::detail::cuda {
namespace {

/// The kernels index in 32 bits, and the last tile may reach past the end.
constexpr std::int64_t most_elements = (std::int64_t{1} << 31) - (1 << 16);
/// The kernels' `out_of_bounds` must stay so when two coordinates are added.
constexpr std::int64_t most_coordinate = std::int64_t{1} << 26;
/// A band of tiles writes this much of dx, so that the writes of its phases merge in the L2 cache.
constexpr std::int64_t band_bytes = std::int64_t{16} << 20;

/// Beyond this size, packing may not grow the weights much. A long window could make gigabytes of zeros.
constexpr std::int64_t small_packed_bytes = std::int64_t{64} << 20;

std::int32_t narrow(std::int64_t value) { return static_cast<std::int32_t>(value); }

DgradPlan::Axis plan_axis(const ops::WindowAxis& window, const common::PhaseAxis& phases) {
  DgradPlan::Axis axis{.positions = Divisor(phases.positions),
                       .width = Divisor(phases.width),
                       .group_count = Divisor(std::ssize(phases.groups)),
                       .input = narrow(window.input),
                       .output = narrow(window.output),
                       .size = narrow(window.size),
                       .stride = narrow(window.stride),
                       .padding = narrow(window.padding),
                       .dilation = narrow(window.dilation),
                       .origin = narrow(phases.origin),
                       .span = narrow(phases.span),
                       .shift_step = narrow(phases.shift_step),
                       .lowest_shift = narrow(phases.lowest_shift()),
                       .groups = {}};
  std::ranges::transform(phases.groups, axis.groups.begin(), [](const common::PhaseAxis::Group& group) {
    return DgradPlan::Group{narrow(group.residue), narrow(group.taps), narrow(group.shift)};
  });
  return axis;
}

}  // namespace

bool has_small_indices(const ConvProblem& problem) {
  std::int64_t x = problem.batch * problem.in_channels;
  std::int64_t y = problem.batch * problem.out_channels;
  for (const ops::WindowAxis& axis : problem.window.axes) {
    if (std::max({axis.input, axis.stride, axis.dilation, std::abs(axis.padding)}) > most_coordinate ||
        std::max(axis.output * axis.stride, axis.size * axis.dilation) > most_coordinate) {
      return false;
    }
    x *= axis.input;
    y *= axis.output;
  }
  return std::max({x, y, problem.in_channels * problem.out_channels * problem.window.taps()}) <=
         most_elements;
}

std::optional<DgradPlan> plan_dgrad(const ConvProblem& problem, const common::PhaseForm& form,
                                    const DgradTiling& tiling) {
  DgradPlan plan{};
  for (std::size_t i = 0; i < form.axes.size(); ++i) {
    if (form.axes[i].groups.size() > plan.axes[i].groups.size()) return std::nullopt;
    plan.axes[i] = plan_axis(problem.window.axes[i], form.axes[i]);
  }
  const auto element_bytes = static_cast<std::int64_t>(size_of(problem.dtype));
  const std::int64_t lines = ceil_div<std::int64_t>(problem.out_channels * element_bytes, dgrad_line_bytes);
  const std::int64_t most_steps = std::max<std::int64_t>(lines * form.most_taps(), 1);
  const std::int64_t rows = problem.batch * form.positions();
  const std::int64_t columns = problem.in_channels * form.width();
  const auto row_tiles = ceil_div<std::int64_t>(rows, tiling.rows);
  const auto column_tiles = ceil_div<std::int64_t>(columns, tiling.columns);
  if (std::max(rows, columns) > most_elements ||
      std::max(row_tiles, most_steps) > most_elements / (column_tiles * form.products())) {
    return std::nullopt;
  }

  const std::int64_t bands = ceil_div(rows * columns * form.products() * element_bytes, band_bytes);
  plan.in_channels = Divisor(problem.in_channels);
  plan.out_channels = narrow(problem.out_channels);
  plan.lines = narrow(lines);
  plan.most_steps = narrow(most_steps);
  plan.rows = narrow(rows);
  plan.columns = narrow(columns);
  plan.products = narrow(form.products());
  plan.row_tiles = narrow(row_tiles);
  plan.column_tiles = narrow(column_tiles);
  plan.band_tiles = narrow(ceil_div(row_tiles, bands));
  const std::int64_t weight_bytes =
      problem.in_channels * problem.out_channels * problem.window.taps() * element_bytes;
  if (plan.packed_steps() * tiling.columns * dgrad_line_bytes >
      std::max(small_packed_bytes, 8 * weight_bytes))
    return std::nullopt;
  return plan;
}

}  // namespace kiln::detail::cuda
