// A bf16 convolution on the matrix units. Its left factor is the windows, which are copied a strip at a time.
#include <algorithm>
#include <array>

#include "core/arithmetic.hpp"
#include "cpu/conv/conv.hpp"
#include "cpu/matmul/paired_product.hpp"

namespace kiln::detail::cpu {
namespace {

using runtime::Array;
using runtime::ArrayRef;

/// The windows of dense channels-last images, as a matrix with a row for each output pixel. A *segment* of a
/// row is taps that are adjacent in memory, with all their channels.
class Windows {
 public:
  Windows(const Kernels& kernels, const ops::Window& window, const Array& x)
      : copy_(kernels.elements[DType::bf16].copy),
        x_(reinterpret_cast<const std::uint16_t*>(x.data())),
        channels_(x.shape()[1]) {
    std::copy_n(window.axes.begin(), window.rank, axes_.end() - window.rank);
    segment_taps_ = axes_[2].dilation == 1 ? axes_[2].size : 1;
  }

  void operator()(std::byte* target, std::int64_t pitch, const Region& region) const {
    const std::int64_t length = segment_taps_ * channels_;
    for (std::int64_t row = 0; row < region.rows;) {
      const std::int64_t pixel = region.row + row;
      const std::int64_t pixels = std::min(region.rows - row, axes_[2].output - pixel % axes_[2].output);
      for (std::int64_t term = region.column, end = term + region.columns; term < end;) {
        const std::int64_t count = std::min(end - term, length - term % length);
        copy_segments({reinterpret_cast<std::uint16_t*>(target) + row * pitch + term - region.column, pitch,
                       pixels, count},
                      pixel, term / length * segment_taps_, term % length);
        term += count;
      }
      row += pixels;
    }
  }

 private:
  struct Part {
    std::uint16_t* target;
    std::int64_t pitch;
    std::int64_t pixels;
    std::int64_t count;
  };

  static std::int64_t input_of(const ops::WindowAxis& axis, std::int64_t output, std::int64_t tap) {
    return output * axis.stride - axis.padding + tap * axis.dilation;
  }

  /// Copies, for pixels of one image row, the elements from `skipped` on of the segment that starts at `tap`.
  void copy_segments(const Part& part, std::int64_t pixel, std::int64_t tap, std::int64_t skipped) const {
    const auto& [depth, height, width] = axes_;
    const std::int64_t line = pixel / width.output;
    const std::int64_t y = input_of(height, line % height.output, tap / width.size % height.size);
    const std::int64_t z =
        input_of(depth, line / height.output % depth.output, tap / width.size / height.size);
    if (y < 0 || y >= height.input || z < 0 || z >= depth.input) return clear(part);
    const std::int64_t size = width.input * channels_;
    const std::uint16_t* const source =
        x_ + ((line / height.output / depth.output * depth.input + z) * height.input + y) * size;
    const std::int64_t step = width.stride * channels_;
    std::int64_t start = input_of(width, pixel % width.output, tap % width.size) * channels_ + skipped;
    for (std::int64_t done = 0; done < part.pixels;) {
      std::uint16_t* const target = part.target + done * part.pitch;
      const std::int64_t first = std::max<std::int64_t>(start, 0);
      const std::int64_t inside = std::min(start + part.count, size) - first;
      const std::int64_t pixels =
          inside < part.count ? 1 : std::min(part.pixels - done, (size - start - inside) / step + 1);
      if (inside < part.count) clear({target, part.pitch, 1, part.count});
      if (inside > 0)
        copy_(target + first - start, {pixels, inside, part.pitch, 1}, source + first,
              {pixels, inside, step, 1});
      done += pixels;
      start += pixels * step;
    }
  }

  void clear(const Part& part) const {
    const std::uint16_t zero = 0;
    copy_(part.target, {part.pixels, part.count, part.pitch, 1}, &zero, {part.pixels, part.count, 0, 0});
  }

  CopyLoop copy_;
  const std::uint16_t* x_;
  std::int64_t channels_;
  std::array<ops::WindowAxis, 3> axes_ = {};
  std::int64_t segment_taps_;
};

}  // namespace

runtime::Arrays convolve_in_pairs(const TunedCall& call, const ops::Conv& conv) {
  const TensorSpec& spec = call.results[0];
  const std::int64_t columns = spec.shape[1];
  const std::int64_t pixels = spec.shape.numel() / columns;
  const std::int64_t depth = call.inputs[1]->shape().numel() / columns;
  if (conv.groups != 1 || !suits_pairs(call, pixels, columns, depth)) return {};

  const AxisOrder order = channels_last(conv.window.rank + 2);
  const ArrayRef weight = call.engine.densify(call.inputs[1], order, DType::bf16);
  const PackedPairs packed(call, {weight->data(), depth, 1}, columns, depth);
  // Padding is multiplied as zeros here, which an infinite weight would turn into NaN.
  const auto is_padded = [](const ops::WindowAxis& axis) {
    return axis.padding > 0 ||
           (axis.output - 1) * axis.stride + (axis.size - 1) * axis.dilation >= axis.input;
  };
  if (std::ranges::any_of(conv.window.axes, is_padded) && !packed.is_finite()) return {};

  const ArrayRef x = call.engine.densify(call.inputs[0], order, DType::bf16);
  ArrayRef result = call.engine.allocate(spec, order);
  const auto finish = [&](const Region& region, float* sums, std::int64_t pitch) {
    call.kernels.pairs.finish({region.rows, region.columns, sums, pitch,
                               result->address_of(region.row * columns + region.column), columns});
  };
  const bool is_pointwise = depth == x->shape()[1] && x->shape().numel() == pixels * depth &&
                            !std::ranges::any_of(conv.window.axes, is_padded);
  packed.multiply(
      pixels, is_pointwise ? rows_of(call, {x->data(), depth, 1}) : Windows(call.kernels, conv.window, *x),
      {}, finish);
  return runtime::Arrays::of(std::move(result));
}

}  // namespace kiln::detail::cpu
