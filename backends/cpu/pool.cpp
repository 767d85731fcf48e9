#include "cpu/tuned_call.hpp"

#include <algorithm>
#include <optional>
#include <vector>

#include "cpu/conv/conv.hpp"
#include "cpu/primitives.hpp"
#include "cpu/thread_pool.hpp"

namespace kiln::detail::cpu {
namespace {

using runtime::Array;
using runtime::ArrayRef;

/// Calls `body` with the windows of every pixel of `target`, a piece at a time.
template <class Body>
void for_windows(const ops::Window& window, const Slides& slides, const Array& source, const Array& target,
                 const Body& body) {
  const WindowWalk walk(window, slides, source.layout(), target.layout());
  const std::int64_t channels = source.shape()[1];
  const std::int64_t cost = walk.mean_piece_pixels() * (channels + 16) * window.taps();
  parallel_for(walk.pieces(), grain_for(cost), [&](std::int64_t begin, std::int64_t end) {
    std::vector<Offsets> pixels;
    std::vector<Offsets> taps;
    for (std::int64_t piece = begin; piece < end; ++piece) {
      walk.list_pixels(piece, pixels);
      walk.list_taps(piece, taps, 1);
      body(PoolWindows{pixels, taps, channels});
    }
  });
}

/// The row-major position of the input that a tap of an output reads, unless that is padding.
std::optional<std::int64_t> input_pixel(const ops::Window& window, std::int64_t output, std::int64_t tap) {
  std::int64_t pixel = 0;
  std::int64_t stride = 1;
  for (int i = window.rank - 1; i >= 0; --i) {
    const ops::WindowAxis& axis = window.axes[i];
    const std::int64_t input =
        output % axis.output * axis.stride - axis.padding + tap % axis.size * axis.dilation;
    if (input < 0 || input >= axis.input) return std::nullopt;
    pixel += input * stride;
    stride *= axis.input;
    output /= axis.output;
    tap /= axis.size;
  }
  return pixel;
}

/// Adds each window's gradient to its maximum. A large window has few of those for its many pixels.
template <class T, class Tap>
void route_to_maxima(const ops::Window& window, const Array& gradient, const Array& chosen,
                     const Array& result) {
  const std::int64_t channels = result.shape()[1];
  const std::int64_t outputs = window.axes[0].output * window.axes[1].output * window.axes[2].output;
  const std::int64_t size = window.axes[0].input * window.axes[1].input * window.axes[2].input * channels;
  parallel_for(result.shape()[0], grain_for(size), [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t image = begin; image < end; ++image) {
      T* const sums = reinterpret_cast<T*>(result.data()) + image * size;
      std::fill_n(sums, size, T{0});
      for (std::int64_t element = 0; element < outputs * channels; ++element) {
        const std::int64_t own = image * outputs * channels + element;
        if (const auto pixel =
                input_pixel(window, element / channels, reinterpret_cast<const Tap*>(chosen.data())[own]))
          sums[*pixel * channels + element % channels] += reinterpret_cast<const T*>(gradient.data())[own];
      }
    }
  });
}

}  // namespace

runtime::Arrays run_op(const TunedCall& call, const ops::MaxPool& pool) {
  const AxisOrder order = channels_last(pool.window.rank + 2);
  const ArrayRef x = call.image(0);
  ArrayRef maxima = call.allocate(order);
  ArrayRef chosen = call.engine.allocate(call.results[1], order);
  for_windows(pool.window, forward_slides(pool.window), *x, *maxima, [&](const PoolWindows& windows) {
    call.loops.max_pool[chosen->dtype()](windows, x->data(), maxima->data(), chosen->data());
  });
  runtime::Arrays results = call.finish(std::move(maxima), order);
  results.push_back(std::move(chosen));
  return results;
}

runtime::Arrays window_maxima(const TunedCall& call) {
  const Shape& shape = call.inputs[0]->shape();
  const DType dtype = compute_type(call.inputs[0]->dtype());
  AxisOrder order = row_major(shape.rank());
  std::swap(order[shape.rank() - 2], order[shape.rank() - 1]);
  const ArrayRef x = call.engine.densify(call.inputs[0], order, dtype);
  const ArrayRef maxima = call.engine.allocate({call.results[0].shape, dtype}, order);
  ArrayRef chosen = call.engine.allocate({call.results[0].shape, DType::i32}, order);
  const Array& members = *call.inputs[1];
  const std::int64_t channels = shape[-2];
  const std::int64_t windows = members.shape()[-2];
  const std::int64_t size = members.shape()[-1];
  const auto pool = call.kernels.reals[dtype].max_pool[DType::i32];
  parallel_for(chosen->shape().numel() / channels, grain_for((channels + 16) * size),
               [&](std::int64_t begin, std::int64_t end) {
                 std::vector<Offsets> taps(size);
                 for (std::int64_t output = begin; output < end; ++output) {
                   const auto* const pixels = reinterpret_cast<const std::int64_t*>(members.data()) +
                                              output % windows * members.strides()[-2];
                   for (std::int64_t i = 0, stride = members.strides()[-1]; i < size; ++i)
                     taps[i] = {pixels[i * stride] * channels, pixels[i * stride]};
                   const Offsets image{output / windows * shape[-1] * channels, output * channels};
                   pool({{&image, 1}, taps, channels}, x->data(), maxima->data(), chosen->data());
                 }
               });
  return call.finish(std::move(chosen), order);
}

/// Each pixel gathers from the windows that contain it, so no two threads write the same element.
runtime::Arrays run_op(const TunedCall& call, const ops::MaxPoolGrad& grad) {
  const AxisOrder order = channels_last(grad.window.rank + 2);
  const ArrayRef& given = call.inputs[1];
  const ArrayRef gradient = call.image(0);
  const ArrayRef chosen = call.engine.densify(given, order, given->dtype());
  ArrayRef result = call.allocate(order);
  constexpr std::int64_t most_gathered_taps = 64;
  if (grad.window.taps() > most_gathered_taps && call.dtype == DType::f32) {
    (chosen->dtype() == DType::u8
         ? route_to_maxima<float, std::uint8_t>
         : route_to_maxima<float, std::int32_t>)(grad.window, *gradient, *chosen, *result);
  } else {
    for_windows(grad.window, backward_slides(grad.window), *gradient, *result,
                [&](const PoolWindows& windows) {
                  call.loops.max_pool_grad[chosen->dtype()](windows, gradient->data(), chosen->data(),
                                                            result->data());
                });
  }
  return call.finish(std::move(result), given->layout().is_dense(order) ? order : given->layout().order());
}

}  // namespace kiln::detail::cpu
