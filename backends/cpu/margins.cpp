// Padding and triangles, which only copy and fill runs of elements.
#include <algorithm>
#include <array>
#include <cstring>

#include "core/shape_math.hpp"
#include "cpu/matmul/factor.hpp"
#include "cpu/primitives.hpp"
#include "cpu/thread_pool.hpp"
#include "kiln/core/host_data.hpp"
#include "ops/composite/padding.hpp"

namespace kiln::detail::cpu {
namespace {

/// Walks the axes in the order of the result's memory. A margin is copied from the part of the result beside
/// it, which has the margins of the inner axes by then and is still in the cache.
class Padder {
 public:
  Padder(const TunedCall& call, const Padding& padding, const runtime::Array& result, const AxisOrder& order)
      : mode_(padding.options.mode),
        bytes_(static_cast<std::int64_t>(size_of(result.dtype()))),
        copy_(call.kernels.elements[result.dtype()].copy) {
    const runtime::Array& x = *call.inputs[0];
    for (const std::int64_t axis : order) {
      const int own = static_cast<int>(axis);
      const auto [before, after] = padding.margins(own - x.shape().rank());
      axes_.push_back({x.shape()[own], before, after, x.strides()[own], result.strides()[own]});
    }
    convert_elements(DType::f64, std::as_bytes(std::span(&padding.options.value, 1)), result.dtype(),
                     std::span(value_).first(size_of(result.dtype())));
  }

  void run(std::byte* target, const std::byte* source, std::size_t level = 0) const {
    const Axis& axis = axes_[level];
    std::byte* const middle = target + axis.before * axis.stride * bytes_;
    parallel_for(axis.size, grain_for(2 * axis.stride), [&](std::int64_t begin, std::int64_t end) {
      const auto to = [&](std::int64_t i) { return middle + i * axis.stride * bytes_; };
      const auto from = [&](std::int64_t i) { return source + i * axis.source_stride * bytes_; };
      if (level + 2 == axes_.size()) return copy_rows(to(begin), from(begin), end - begin);
      for (std::int64_t i = begin; i < end; ++i) run(to(i), from(i), level + 1);
    });
    for (const Margin& margin : margins_of(axis)) {
      copy_(target + margin.start * axis.stride * bytes_, {margin.count, axis.stride, axis.stride, 1},
            source_of(margin, middle, axis.stride),
            {margin.count, axis.stride, margin.step * axis.stride, mode_ == PadMode::constant ? 0 : 1});
    }
  }

 private:
  struct Axis {
    std::int64_t size, before, after, source_stride, stride;
  };

  /// `count` positions of the result from `start` on repeat those of x from `first` on, `step` apart.
  struct Margin {
    std::int64_t start, count, first, step;
  };

  SmallVector<Margin, 2> margins_of(const Axis& axis) const {
    const std::int64_t last = axis.size - 1;
    Margin before{0, axis.before, 0, 0};
    Margin after{axis.before + axis.size, axis.after, last, 0};
    if (mode_ == PadMode::reflect) {
      before.first = axis.before;
      after.first = last - 1;
      before.step = after.step = -1;
    } else if (mode_ == PadMode::circular) {
      before.first = axis.size - axis.before;
      after.first = 0;
      before.step = after.step = 1;
    }
    SmallVector<Margin, 2> margins;
    for (const Margin& margin : {before, after}) {
      if (margin.count > 0) margins.push_back(margin);
    }
    return margins;
  }

  const std::byte* source_of(const Margin& margin, const std::byte* middle, std::int64_t stride) const {
    return mode_ == PadMode::constant ? value_.data() : middle + margin.first * stride * bytes_;
  }

  void copy_rows(std::byte* target, const std::byte* source, std::int64_t rows) const {
    const Axis& outer = axes_[axes_.size() - 2];
    const Axis& inner = axes_.back();
    if (inner.size == outer.stride && outer.source_stride == inner.size && inner.source_stride == 1) {
      std::memcpy(target, source, static_cast<std::size_t>(rows * inner.size * bytes_));
      return;
    }
    std::byte* const middle = target + inner.before * bytes_;
    copy_(middle, {rows, inner.size, outer.stride, 1}, source,
          {rows, inner.size, outer.source_stride, inner.source_stride});
    for (const Margin& margin : margins_of(inner)) {
      copy_(target + margin.start * bytes_, {rows, margin.count, outer.stride, 1},
            source_of(margin, middle, 1),
            {rows, margin.count, mode_ == PadMode::constant ? 0 : outer.stride, margin.step});
    }
  }

  PadMode mode_;
  std::int64_t bytes_;
  CopyLoop copy_;
  SmallVector<Axis, max_rank> axes_;
  alignas(double) std::array<std::byte, sizeof(double)> value_{};
};

}  // namespace

runtime::Arrays pad(const TunedCall& call, const ops::Primitive& op) {
  const AxisOrder order = order_like(*call.inputs[0]);
  runtime::ArrayRef result = call.engine.allocate(call.results[0], order);
  Padder(call, Padding::of(op), *result, order).run(result->data(), call.inputs[0]->data());
  return runtime::Arrays::of(std::move(result));
}

runtime::Arrays triangle(const TunedCall& call, const ops::Primitive& op) {
  const runtime::Array& x = *call.inputs[0];
  const int rank = x.shape().rank();
  // A transposed matrix stays so, and its lines are then the columns.
  const bool is_transposed = x.strides()[-2] == 1 && x.strides()[-1] > 1;
  AxisOrder order = row_major(rank);
  if (is_transposed) std::swap(order[rank - 2], order[rank - 1]);
  const auto [across, along] = is_transposed ? std::pair(-1, -2) : std::pair(-2, -1);
  const std::int64_t diagonal = is_transposed ? -op.parameters[0] : op.parameters[0];
  const bool keeps_end = (op.parameters[1] != 0) != is_transposed;

  runtime::ArrayRef result = call.engine.allocate(call.results[0], order);
  const std::int64_t lines = x.shape()[across];
  const std::int64_t length = x.shape()[along];
  const auto bytes = static_cast<std::int64_t>(size_of(x.dtype()));
  const CopyLoop copy = call.kernels.elements[x.dtype()].copy;
  parallel_for(x.shape().numel() / length, grain_for(length), [&](std::int64_t begin, std::int64_t end) {
    std::int64_t matrix_start = 0;
    for (std::int64_t number = begin, line = begin % lines; number < end; ++number, ++line) {
      if (line == lines) line = 0;
      if (line == 0 || number == begin) matrix_start = batch_offset(x.layout(), number / lines);
      const auto cut = std::clamp<std::int64_t>(line + diagonal + (keeps_end ? 0 : 1), 0, length);
      const auto [first, count] = keeps_end ? std::pair(cut, length - cut) : std::pair(std::int64_t{0}, cut);
      std::byte* const target = result->data() + number * length * bytes;
      std::memset(target + (keeps_end ? 0 : cut) * bytes, 0,
                  static_cast<std::size_t>((length - count) * bytes));
      const std::int64_t start = matrix_start + line * x.strides()[across] + first * x.strides()[along];
      copy(target + first * bytes, {1, count, 0, 1}, x.data() + start * bytes,
           {1, count, 0, x.strides()[along]});
    }
  });
  return runtime::Arrays::of(std::move(result));
}

}  // namespace kiln::detail::cpu
