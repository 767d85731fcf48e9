#include <algorithm>
#include <array>
#include <utility>

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "functions/resample.hpp"
#include "functions/windows/geometry.hpp"
#include "kiln/ops/nn_functions.hpp"
#include "ops/along_axis.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {
namespace {

Picked run_max_pool(int rank, AnyTensor x, const Sizes& kernel_size, const MaxPoolOptions& options,
                    bool with_indices) {
  const std::string_view op = std::array{"max_pool1d", "max_pool2d", "max_pool3d"}[rank - 1];
  if (is_unbatched(op, x, rank)) {
    const auto [values, indices] =
        run_max_pool(rank, unsqueeze(std::move(x), 0), kernel_size, options, with_indices);
    return {squeeze(values, 0), with_indices ? squeeze(indices, 0) : AnyTensor()};
  }
  if (x.dtype() == DType::boolean) fail("{}: not defined for bool tensors", op);
  const ops::MaxPool pool{pool_window(op, x.shape(), kernel_size, options)};
  const AnyTensors results = run(x.executor(), pool, std::span(&x, 1));
  return {results[0], with_indices ? positions_of_taps(pool.window, results[1]) : AnyTensor()};
}

bool is_tile(const ops::WindowAxis& axis) {
  return axis.padding == 0 && axis.dilation == 1 && (axis.stride == axis.size || axis.output == 1) &&
         axis.output * axis.size <= axis.input;
}

/// The divisor of each window. Positions past the padding in ceil mode never count.
Operand window_counts(const AnyTensor& sums, const ops::Window& window, bool counts_padding) {
  Operand counts = 1;
  std::int64_t whole = 1;
  for (int i = 0; i < window.rank; ++i) {
    const ops::WindowAxis& axis = window.axes[i];
    const std::int64_t low = counts_padding ? 0 : axis.padding;
    const std::int64_t high = axis.input + axis.padding * (counts_padding ? 2 : 1);
    if (low == 0 && (axis.output - 1) * axis.stride + axis.size <= high) {
      whole *= axis.size;
      continue;
    }
    const AnyTensor starts = positions_along(sums, i + 2) * axis.stride;
    counts = (map(Fn::minimum, starts + axis.size, high) - map(Fn::maximum, starts, low)) * std::move(counts);
  }
  return counts.scalar ? Operand(whole) : Operand(std::move(counts.tensor) * whole);
}

void require_images(std::string_view op, const AnyTensor& x, int first_full_axis) {
  if (!is_floating(x.dtype()) || sub_shape(x.shape(), first_full_axis, x.rank()).numel() == 0)
    fail("{}: expected a floating input whose samples are not empty, got {} of shape {}", op, x.dtype(),
         x.shape());
}

}  // namespace

// Windows that tile the input are a reduction, which fuses. The rest are a convolution with ones.
AnyTensor window_sums(AnyTensor x, const ops::Window& window) {
  const auto axes = std::span(window.axes).first(window.rank);
  if (!std::ranges::all_of(axes, is_tile)) {
    const std::int64_t channels = x.shape()[1];
    Shape filters{channels, 1};
    for (const ops::WindowAxis& axis : axes) filters.push_back(axis.size);
    AnyTensor ones = full(x.executor(), {filters, x.dtype()}, 1);
    return run(ops::Conv{window, channels}, std::move(x), std::move(ones));
  }
  Shape tiled = sub_shape(x.shape(), 0, 2);
  Axes within;
  for (int i = 0; i < window.rank; ++i) {
    x = slice(std::move(x), i + 2, 0, axes[i].output * axes[i].size, 1);
    tiled = concat_shapes(tiled, {axes[i].output, axes[i].size});
    within.push_back(tiled.rank() - 1);
  }
  return sum(reshape(std::move(x), tiled), within);
}

AnyTensor max_pool(int rank, AnyTensor x, const Sizes& kernel_size, const MaxPoolOptions& options) {
  return run_max_pool(rank, std::move(x), kernel_size, options, false).values;
}

Picked max_pool_with_indices(int rank, AnyTensor x, const Sizes& kernel_size, const MaxPoolOptions& options) {
  return run_max_pool(rank, std::move(x), kernel_size, options, true);
}

AnyTensor avg_pool(int rank, AnyTensor x, const Sizes& kernel_size, const AvgPoolOptions& options) {
  const std::string_view op = std::array{"avg_pool1d", "avg_pool2d", "avg_pool3d"}[rank - 1];
  if (is_unbatched(op, x, rank))
    return squeeze(avg_pool(rank, unsqueeze(std::move(x), 0), kernel_size, options), 0);
  require_images(op, x, 1);
  if (options.divisor_override == 0) fail("{}: expected a divisor other than 0", op);
  const ops::Window window =
      pool_window(op, x.shape(), kernel_size, {options.stride, options.padding, 1, options.ceil_mode});
  const DType dtype = x.dtype();
  AnyTensor sums = window_sums(widen(std::move(x)), window);
  Operand divisor = options.divisor_override ? *options.divisor_override
                                             : window_counts(sums, window, options.count_include_pad);
  return cast(std::move(sums) / std::move(divisor), dtype);
}

AnyTensor adaptive_avg_pool(int rank, AnyTensor x, const Sizes& output_size) {
  const std::string_view op =
      std::array{"adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d"}[rank - 1];
  const int first = is_unbatched(op, x, rank) ? 1 : 2;
  require_images(op, x, first);
  const Sizes sizes = per_axis(op, "output size", output_size, rank, -1);
  const DType dtype = x.dtype();
  x = widen(std::move(x));

  // Global pooling is one reduction.
  Axes whole;
  for (int i = 0; i < rank; ++i) {
    if (sizes[i] == 1) whole.push_back(first + i);
  }
  if (whole.rank() > 0) x = reduce(ops::Reduce::Kind::mean, std::move(x), whole, true);
  for (int i = 0; i < rank; ++i) {
    if (sizes[i] != -1) x = adaptive_mean(op, std::move(x), first + i, sizes[i]);
  }
  return cast(std::move(x), dtype);
}

}  // namespace kiln::detail
