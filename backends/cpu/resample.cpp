// The primitives of ops/composite/resample.hpp. Their loops take whole rows, with a lane for each element.
#include <algorithm>
#include <cstring>

#include "core/arithmetic.hpp"
#include "core/shape_math.hpp"
#include "cpu/primitives.hpp"
#include "cpu/scratch.hpp"
#include "cpu/thread_pool.hpp"

namespace kiln::detail::cpu {
namespace {

using runtime::Array;
using runtime::ArrayRef;

/// In memory, x is [tables, images, inputs, columns] and the result y is [tables, images, outputs, columns].
class Resampler {
 public:
  Resampler(const TunedCall& call, const ops::Primitive& op, const AxisOrder& order)
      : call_(call),
        positions_(
            call.engine.densify(call.inputs[1], row_major(call.inputs[1]->shape().rank()), DType::i64)),
        taps_(positions_->shape()[-2]),
        inputs_(op.parameters[1]),
        outputs_(positions_->shape()[-1]),
        tables_(positions_->shape().numel() / (taps_ * outputs_)) {
    const Shape& shape = call.inputs[0]->shape();
    const std::int64_t axis = shape.rank() + op.parameters[0];
    for (int i = shape.rank() - 1; order[i] != axis; --i) columns_ *= shape[static_cast<int>(order[i])];
    images_ = shape.numel() / (tables_ * shape[static_cast<int>(axis)] * columns_);
  }

  void map(const Array& x, const Array& y, const Array& weights, bool is_transposed) const {
    const Operands all{x.data(), y.data(), weights.data()};
    // A block of a transposed image must stay in the cache.
    constexpr std::int64_t longest_transposed = 1 << 15;
    const bool has_lines = columns_ == 1 && images_ > 1 && inputs_ + outputs_ <= longest_transposed;
    has_lines ? map_lines(all, is_transposed) : map_images(all, is_transposed);
  }

  /// Each table must have one image.
  void weigh(const Array& x, const Array& y, const Array& weights) const {
    for_outputs({x.data(), y.data(), weights.data()}, call_.loops.resample_weight_grad);
  }

 private:
  struct Operands {
    std::byte* x;
    std::byte* y;
    std::byte* weights;
  };

  /// `image` counts through all tables.
  ResampledRows rows_of(const Operands& all, std::int64_t image, std::int64_t first_output) const {
    const std::int64_t term = image / images_ * taps_ * outputs_ + first_output;
    return {.x = call_.at(all.x, image * inputs_ * columns_),
            .y = call_.at(all.y, (image * outputs_ + first_output) * columns_),
            .pitch = columns_,
            .columns = columns_,
            .positions = reinterpret_cast<const std::int64_t*>(positions_->data()) + term,
            .weights = call_.at(all.weights, term),
            .taps = taps_,
            .tap_stride = outputs_,
            .outputs = outputs_ - first_output};
  }

  void for_outputs(const Operands& all, ResampleLoop loop) const {
    parallel_for(tables_ * images_ * outputs_, grain_for(taps_ * (columns_ + 16)),
                 [&](std::int64_t begin, std::int64_t end) {
                   while (begin < end) {
                     ResampledRows rows = rows_of(all, begin / outputs_, begin % outputs_);
                     rows.outputs = std::min(rows.outputs, end - begin);
                     loop(rows);
                     begin += rows.outputs;
                   }
                 });
  }

  /// Any two outputs may add to one input, so the tasks of a gradient share an image by columns.
  void map_images(const Operands& all, bool is_transposed) const {
    if (!is_transposed) return for_outputs(all, call_.loops.resample);
    constexpr std::int64_t width = 512;
    const std::int64_t parts = ceil_div(columns_, width);
    const std::int64_t cost = outputs_ * taps_ * (std::min(columns_, width) + 16);
    parallel_for(tables_ * images_ * parts, grain_for(cost), [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t task = begin; task < end; ++task) {
        const std::int64_t column = task % parts * width;
        ResampledRows rows =
            rows_of({call_.at(all.x, column), call_.at(all.y, column), all.weights}, task / parts, 0);
        rows.columns = std::min(width, columns_ - column);
        const ir::Word zero = 0;
        call_.kernels.elements[call_.dtype].copy(rows.x, {inputs_, rows.columns, columns_, 1}, &zero,
                                                 {inputs_, rows.columns, 0, 0});
        call_.loops.resample_grad(rows);
      }
    });
  }

  /// Where the axis is the innermost one, a block of lines is transposed so that each line has a lane.
  void map_lines(const Operands& all, bool is_transposed) const {
    const std::int64_t width = call_.loops.vector_lanes;
    const std::int64_t blocks = ceil_div(images_, width);
    const CopyLoop copy = call_.kernels.elements[call_.dtype].copy;
    parallel_for(tables_ * blocks, grain_for((inputs_ + outputs_ * taps_) * width),
                 [&](std::int64_t begin, std::int64_t end) {
                   Scratch scratch((inputs_ + outputs_) * width * call_.element_bytes);
                   for (std::int64_t task = begin; task < end; ++task) {
                     const std::int64_t first = task % blocks * width;
                     const std::int64_t count = std::min(width, images_ - first);
                     const ResampledRows lines = rows_of(all, task / blocks * images_ + first, 0);
                     ResampledRows rows = lines;
                     rows.x = scratch.data();
                     rows.y = call_.at(scratch.data(), inputs_ * width);
                     rows.pitch = width;
                     rows.columns = count;
                     const auto lanes = [&](std::int64_t length) { return Block{count, length, 1, width}; };
                     const auto dense = [&](std::int64_t length) { return Block{count, length, length, 1}; };
                     if (is_transposed) {
                       copy(rows.y, lanes(outputs_), lines.y, dense(outputs_));
                       std::memset(rows.x, 0, inputs_ * width * call_.element_bytes);
                       call_.loops.resample_grad(rows);
                       copy(lines.x, dense(inputs_), rows.x, lanes(inputs_));
                     } else {
                       copy(rows.x, lanes(inputs_), lines.x, dense(inputs_));
                       call_.loops.resample(rows);
                       copy(lines.y, dense(outputs_), rows.y, lanes(outputs_));
                     }
                   }
                 });
  }

  const TunedCall& call_;
  ArrayRef positions_;
  std::int64_t taps_;
  std::int64_t inputs_;
  std::int64_t outputs_;
  std::int64_t tables_;
  std::int64_t images_ = 1;
  std::int64_t columns_ = 1;
};

/// The axes that the tables have too, and then `next` if it is one, and then the others as `array` has them.
AxisOrder tables_first(const TunedCall& call, const Array& array, std::int64_t next) {
  AxisOrder order = row_major(call.inputs[1]->shape().rank() - 2);
  if (next >= 0) order.push_back(next);
  for (const std::int64_t axis : runtime::order_like(array)) {
    if (std::ranges::count(order, axis) == 0) order.push_back(axis);
  }
  return order;
}

}  // namespace

runtime::Arrays resample(const TunedCall& call, const ops::Primitive& op) {
  const bool is_of_weights = op.rules->known == KnownPrimitive::resample_weight_grad;
  const Array& first = *call.inputs[0];
  const AxisOrder order =
      tables_first(call, first, is_of_weights ? first.shape().rank() + op.parameters[0] : -1);
  const AxisOrder table_order = row_major(call.inputs[1]->shape().rank());
  const ArrayRef source = call.engine.densify(call.inputs[0], order, call.dtype);
  const ArrayRef factor =
      call.engine.densify(call.inputs[2], is_of_weights ? order : table_order, call.dtype);
  ArrayRef result = call.allocate(is_of_weights ? table_order : order);
  const Resampler resampler(call, op, order);
  if (is_of_weights) {
    resampler.weigh(*factor, *source, *result);
  } else if (op.rules->known == KnownPrimitive::resample) {
    resampler.map(*source, *result, *factor, false);
  } else {
    resampler.map(*result, *source, *factor, true);
  }
  return runtime::Arrays::of(std::move(result));
}

}  // namespace kiln::detail::cpu
