#include "functions/windows/geometry.hpp"
#include "io/onnx/ops/common.hpp"
#include "io/onnx/ops/windows.hpp"
#include "kiln/array/distances.hpp"

namespace kiln::detail::onnx {
namespace {

Sliding sliding_of(const Call& call) {
  return {call, call.shape(0), call.attribute<Integers>("kernel_shape")};
}

/// Unlike PyTorch's, the padding may be uneven, and as wide as it likes.
ops::Window window_of(const Call& call, const Sliding& sliding) {
  ops::Window window{sliding.rank};
  for (int i = 0; i < sliding.rank; ++i) {
    const std::int64_t input = call.shape(0)[i + 2];
    const std::int64_t stride = sliding.stride[i];
    const std::int64_t spare = input + sliding.before[i] + sliding.after[i] - sliding.extent(i);
    const bool rounds_up =
        call.flag("ceil_mode") && !sliding.automatic.starts_with("SAME") && sliding.automatic != "VALID";
    if (spare + (rounds_up ? stride - 1 : 0) < 0)
      fail("the kernel {} is larger than the input {}", sliding.size, call.shape(0));
    std::int64_t output = (spare + (rounds_up ? stride - 1 : 0)) / stride + 1;
    if (rounds_up && (output - 1) * stride >= input + sliding.before[i]) --output;
    window.axes[i] = {input, output, sliding.size[i], stride, sliding.before[i], sliding.dilation[i]};
  }
  return window;
}

/// A position counts through the whole input, with its spatial axes in either order.
AnyTensor positions_in_input(const Call& call, const ops::Window& window, const AnyTensor& taps) {
  AnyTensor within = positions_of_taps(window, taps);
  const Shape image = sub_shape(call.shape(0), 2, taps.rank());
  if (call.flag("storage_order")) {
    AnyTensor rest = within;
    within = within * 0;
    for (int i = window.rank - 1; i >= 0; --i) {
      within = within * image[i] + map(Fn::remainder, rest, image[i]);
      rest = map(Fn::floor_divide, rest, image[i]);
    }
  }
  return within + (positions_along(taps, 0) * taps.shape()[1] + positions_along(taps, 1)) * image.numel();
}

Results maximum_pool(Call& call) {
  const ops::MaxPool pool{window_of(call, sliding_of(call))};
  AnyTensor x = call[0];
  const AnyTensors results = run(call.executor(), pool, std::span(&x, 1));
  if (!call.wants(1)) return results[0];
  return {results[0], positions_in_input(call, pool.window, results[1])};
}

/// How many positions of each window count. Those past the padding never do.
Operand counts_of(const Call& call, const Sliding& sliding, const ops::Window& window,
                  const AnyTensor& sums) {
  const bool counts_padding = call.flag("count_include_pad");
  Operand counts = 1;
  std::int64_t whole = 1;
  for (int i = 0; i < window.rank; ++i) {
    const ops::WindowAxis& axis = window.axes[i];
    const std::int64_t low = counts_padding ? 0 : axis.padding;
    const std::int64_t high = axis.padding + axis.input + (counts_padding ? sliding.after[i] : 0);
    if (low <= 0 && (axis.output - 1) * axis.stride + extent(axis) <= high) {
      whole *= axis.size;
      continue;
    }
    const AnyTensor starts = positions_along(sums, i + 2) * axis.stride;
    const auto taps_below = [&](std::int64_t bound) {
      return clamp(map(Fn::floor_divide, bound + axis.dilation - 1 - starts, axis.dilation), 0, axis.size);
    };
    counts = map(Fn::maximum, taps_below(high) - taps_below(low), 1) * std::move(counts);
  }
  return counts.scalar ? Operand(whole) : Operand(std::move(counts.tensor) * whole);
}

Results average_pool(Call& call) {
  const Sliding sliding = sliding_of(call);
  const ops::Window window = window_of(call, sliding);
  const AnyTensor sums = window_sums(widen(call[0]), window);
  return cast(sums / counts_of(call, sliding, window, sums), call.dtype(0));
}

Results norm_pool(Call& call) {
  const auto p = static_cast<double>(call.integer("p", 2));
  const AnyTensor sums = window_sums(pow(map(Fn::abs, widen(call[0])), p), window_of(call, sliding_of(call)));
  return cast(pow(sums, 1 / p), call.dtype(0));
}

Axes spatial_axes(const Call& call) {
  if (call.shape(0).rank() < 3)
    fail("expected an input [N, C, ...] with spatial axes, got {}", call.shape(0));
  return axes_between(2, call.shape(0).rank());
}

template <Reduce Kind>
Results global_pool(Call& call) {
  return reduce(Kind, call[0], spatial_axes(call), true);
}

Results global_norm_pool(Call& call) {
  return vector_norm(call[0], static_cast<double>(call.integer("p", 2)), spatial_axes(call), true);
}

Results unpool(Call& call) {
  const Sliding sliding = sliding_of(call);
  Shape shape = call.shape(0);
  for (int i = 0; i < sliding.rank; ++i)
    shape[i + 2] =
        (shape[i + 2] - 1) * sliding.stride[i] + sliding.size[i] - sliding.before[i] - sliding.after[i];
  if (call.has(2)) shape = call.integers(2);
  call.make_room(shape);
  const std::int64_t count = call.shape(0).numel();
  const AnyTensor zeros = full(call.executor(), {shape.numel(), call.dtype(0)}, 0);
  return reshape(scatter(zeros, 0, reshape(call[1], count), reshape(call[0], count)), shape);
}

constexpr Operator table[] = {
    {"MaxPool", maximum_pool},
    {"AveragePool", average_pool},
    {"LpPool", norm_pool},
    {"GlobalMaxPool", global_pool<Reduce::max>},
    {"GlobalAveragePool", global_pool<Reduce::mean>},
    {"GlobalLpPool", global_norm_pool},
    {"MaxUnpool", unpool},
};

}  // namespace

std::span<const Operator> pools_ops() { return table; }

}  // namespace kiln::detail::onnx
