#include "cpu/tuned_call.hpp"

#include <vector>

#include "cpu/conv/conv.hpp"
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

/// Each pixel gathers from the windows that contain it, so no two threads write the same element.
runtime::Arrays run_op(const TunedCall& call, const ops::MaxPoolGrad& grad) {
  const AxisOrder order = channels_last(grad.window.rank + 2);
  const ArrayRef& given = call.inputs[1];
  const ArrayRef gradient = call.image(0);
  const ArrayRef chosen = call.engine.densify(given, order, given->dtype());
  ArrayRef result = call.allocate(order);
  for_windows(grad.window, backward_slides(grad.window), *gradient, *result, [&](const PoolWindows& windows) {
    call.loops.max_pool_grad[chosen->dtype()](windows, gradient->data(), chosen->data(), result->data());
  });
  return call.finish(std::move(result), given->layout().is_dense(order) ? order : given->layout().order());
}

}  // namespace kiln::detail::cpu
