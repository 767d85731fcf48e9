#include <limits>

#include "codegen/lower_program.hpp"
#include "core/arithmetic.hpp"
#include "core/elements.hpp"

namespace kiln::detail {
namespace {

using ir::Expr;
using ir::Exprs;
using ops::Fn;

struct Site {
  Exprs spatial;
  Expr inside;
};

Exprs spatial_of(const Exprs& coordinates) { return {coordinates.begin() + 2, coordinates.end()}; }

Exprs join(const Expr& first, const Expr& second, Exprs spatial) {
  spatial.insert(spatial.begin(), {first, second});
  return spatial;
}

Exprs unravel_tap(const ops::Window& window, const Expr& tap) {
  Exprs sizes;
  for (int axis = 0; axis < window.rank; ++axis) sizes.emplace_back(window.axes[axis].size);
  return unravel(tap, sizes);
}

/// The input position that `tap` of `output` reads.
Site input_site(const ops::Window& window, const Exprs& output, const Exprs& tap,
                const Grid::Operand& input) {
  Site site{{}, true};
  for (int i = 0; i < window.rank; ++i) {
    const ops::WindowAxis& axis = window.axes[i];
    const Expr at = output[i] * axis.stride + tap[i] * axis.dilation - axis.padding;
    site.inside = (at >= 0) & (at < input.size(i + 2)) & site.inside;
    site.spatial.push_back(at);
  }
  return site;
}

/// The output position whose `tap` reads `input`.
Site output_site(const ops::Window& window, const Exprs& input, const Exprs& tap,
                 const Grid::Operand& output) {
  Site site{{}, true};
  for (int i = 0; i < window.rank; ++i) {
    const ops::WindowAxis& axis = window.axes[i];
    const Expr start = input[i] + axis.padding - tap[i] * axis.dilation;
    const Expr at = ir::apply(Fn::maximum, {start, 0}) / axis.stride;
    site.inside = (at * axis.stride == start) & (at < output.size(i + 2)) & site.inside;
    site.spatial.push_back(at);
  }
  return site;
}

/// The sum of `term` over `operand`'s spatial positions. A loop for each axis keeps the partial sums short.
Expr sum_over_space(Grid& grid, const Grid::Operand& operand, const Exprs& outer,
                    const std::function<Expr(const Exprs&)>& term) {
  const int axis = static_cast<int>(outer.size()) + 2;
  if (axis == operand.rank()) return term(outer);
  return grid.sum(operand.size(axis), operand.dtype(), [&](const Expr& i) {
    Exprs inner = outer;
    inner.push_back(i);
    return sum_over_space(grid, operand, inner, term);
  });
}

/// The maximum of a window that holds only padding.
Expr least_value(ir::Builder& builder, DType dtype) {
  return visit_dtype(dtype, [&]<class T>(std::type_identity<T>) {
    if constexpr (std::is_integral_v<T>)
      return builder.typed(std::numeric_limits<T>::min(), compute_type(dtype));
    return builder.typed(-std::numeric_limits<double>::infinity(), compute_type(dtype));
  });
}

void convolve_at(Grid& grid, const ops::Conv& op, const Exprs& at) {
  const Grid::Operand& x = grid.input(0);
  const Grid::Operand& weight = grid.input(1);
  const Expr groups = x.size(1) / weight.size(1);
  const Expr first_channel = at[1] / (weight.size(0) / groups) * weight.size(1);
  grid.output(0).store(
      at, sum_over_space(grid, weight, {}, [&](const Exprs& tap) {
        const Site site = input_site(op.window, spatial_of(at), tap, x);
        return grid.sum(where(site.inside, weight.size(1), 0), x.dtype(), [&](const Expr& c) {
          return x.load(join(at[0], first_channel + c, site.spatial)) * weight.load(join(at[1], c, tap));
        });
      }));
}

}  // namespace

ir::DeviceProgram lower(const ops::Conv& op, const GridSignature& signature) {
  Grid grid("conv", signature);
  return grid.finish([&](const Exprs& at) { convolve_at(grid, op, at); });
}

ir::DeviceProgram lower_redo(const ops::Conv& op, const GridSignature& signature) {
  Grid grid("redo_conv", signature);
  const Grid::Operand& witnesses = grid.input(2);
  return grid.finish(witnesses, [&](const Exprs& at) {
    grid.unless_finite(witnesses.load(at), 0, grid.output(0).size(1),
                       [&](const Expr& channel) { convolve_at(grid, op, with(at, 1, channel)); });
  });
}

ir::DeviceProgram lower(const ops::ConvDataGrad& op, const GridSignature& signature) {
  Grid grid("conv_data_grad", signature);
  const Grid::Operand& gradient = grid.input(0);
  const Grid::Operand& weight = grid.input(1);
  return grid.finish([&](const Exprs& at) {
    const Expr filters = weight.size(0) / (grid.output(0).size(1) / weight.size(1));
    const Expr first_filter = at[1] / weight.size(1) * filters;
    const Expr channel = at[1] % weight.size(1);
    const auto through_tap = [&](const Exprs& tap) {
      const Site site = output_site(op.conv.window, spatial_of(at), tap, gradient);
      return grid.sum(where(site.inside, filters, 0), weight.dtype(), [&](const Expr& i) {
        const Expr filter = first_filter + i;
        return gradient.load(join(at[0], filter, site.spatial)) * weight.load(join(filter, channel, tap));
      });
    };
    grid.output(0).store(at, sum_over_space(grid, weight, {}, through_tap));
  });
}

ir::DeviceProgram lower(const ops::ConvWeightGrad& op, const GridSignature& signature) {
  Grid grid("conv_weight_grad", signature);
  const Grid::Operand& gradient = grid.input(0);
  const Grid::Operand& x = grid.input(1);
  const Grid::Operand& result = grid.output(0);
  return grid.finish([&](const Exprs& at) {
    const Expr groups = x.size(1) / result.size(1);
    const Expr channel = at[0] / (result.size(0) / groups) * result.size(1) + at[1];
    const auto through_sample = [&](const Expr& sample) {
      return sum_over_space(grid, gradient, {}, [&](const Exprs& output) {
        const Site site = input_site(op.conv.window, output, spatial_of(at), x);
        const Expr input = x.load_if(site.inside, join(sample, channel, site.spatial));
        return where(site.inside, gradient.load(join(sample, at[0], output)) * input, 0);
      });
    };
    result.store(at, grid.sum(x.size(0), x.dtype(), through_sample));
  });
}

ir::DeviceProgram lower(const ops::MaxPool& op, const GridSignature& signature) {
  Grid grid("max_pool", signature);
  ir::ProgramBuilder& builder = grid.builder();
  const Grid::Operand& x = grid.input(0);
  return grid.finish([&](const Exprs& at) {
    // `best` holds the `run` maxima so far, followed by their taps.
    const std::size_t run = grid.run_length();
    const auto consider = [&](const Expr& tap, Exprs best) {
      const Site site = input_site(op.window, spatial_of(at), unravel_tap(op.window, tap), x);
      const Exprs values = x.load_run_if(site.inside, join(at[0], at[1], site.spatial));
      for (std::size_t i = 0; i < run; ++i) {
        const Expr wins =
            site.inside & ((best[run + i] < 0) | (values[i] > best[i]) | ir::apply(Fn::isnan, {values[i]}));
        best[i] = where(wins, values[i], best[i]);
        best[run + i] = where(wins, tap, best[run + i]);
      }
      return best;
    };
    Exprs best(run, least_value(builder, x.dtype()));
    best.resize(2 * run, grid.as_position(-1));
    best = builder.loop(0, grid.as_position(op.window.taps()), 1, best, consider);
    Exprs taps;
    for (std::size_t i = 0; i < run; ++i)
      taps.push_back(builder.convert(ir::apply(Fn::maximum, {best[run + i], 0}), DType::i32));
    best.resize(run);
    grid.output(0).store_run(at, best);
    grid.output(1).store_run(at, taps);
  });
}

// Each input position looks for the windows that chose it, so no two threads add to one element.
ir::DeviceProgram lower(const ops::MaxPoolGrad& op, const GridSignature& signature) {
  Grid grid("max_pool_grad", signature);
  const Grid::Operand& gradient = grid.input(0);
  const ops::Window& window = op.window;

  // Without dilation, only every stride-th tap along an axis can reach a given position.
  ops::Window candidates = window;
  for (ops::WindowAxis& axis : candidates.axes)
    axis.size = axis.dilation == 1 ? ceil_div(axis.size, axis.stride) : axis.size;

  return grid.finish([&](const Exprs& at) {
    const auto through_candidate = [&](const Expr& candidate, Exprs sums) {
      Exprs tap = unravel_tap(candidates, candidate);
      Expr number = 0;
      Expr exists = true;
      for (int i = 0; i < window.rank; ++i) {
        const ops::WindowAxis& axis = window.axes[i];
        if (axis.dilation == 1) tap[i] = tap[i] * axis.stride + (at[i + 2] + axis.padding) % axis.stride;
        exists = (grid.as_position(tap[i]) < axis.size) & exists;
        number = number * axis.size + tap[i];
      }
      const Site site = output_site(window, spatial_of(at), tap, gradient);
      const Expr inside = site.inside & exists;
      const Exprs output = join(at[0], at[1], site.spatial);
      const Exprs chosen = grid.input(1).load_run_if(inside, output);
      const Exprs slopes = gradient.load_run_if(inside, output);
      for (std::size_t i = 0; i < sums.size(); ++i)
        sums[i] = sums[i] + where(inside & (grid.as_position(chosen[i]) == number), slopes[i], 0);
      return sums;
    };
    const Exprs zeros(grid.run_length(), grid.builder().typed(0, compute_type(gradient.dtype())));
    grid.output(0).store_run(
        at, grid.builder().loop(0, grid.as_position(candidates.taps()), 1, zeros, through_candidate));
  });
}

}  // namespace kiln::detail
