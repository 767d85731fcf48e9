// The passes of a bf16 convolution on the matrix units. The left factor is the windows, which are copied a
// strip at a time.
#include <algorithm>
#include <array>

#include "core/arithmetic.hpp"
#include "cpu/conv/conv.hpp"
#include "cpu/matmul/paired_product.hpp"
#include "cpu/scratch.hpp"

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

/// Padding is multiplied as zeros here, so the other factor must be finite.
bool is_padded(const ops::Window& window) {
  return std::ranges::any_of(window.axes, [](const ops::WindowAxis& axis) {
    const std::int64_t reach = (axis.size - 1) * axis.dilation;
    return std::min<std::int64_t>(reach, 0) < axis.padding ||
           (axis.output - 1) * axis.stride - axis.padding + std::max<std::int64_t>(reach, 0) >= axis.input;
  });
}

RowPacker windows_of(const TunedCall& call, const ops::Window& window, const Array& x) {
  const auto is_pointwise = [](const ops::WindowAxis& axis) {
    return axis.size == 1 && axis.stride == 1 && axis.padding == 0 && axis.input == axis.output;
  };
  if (std::ranges::all_of(window.axes, is_pointwise)) return rows_of(call, {x.data(), x.shape()[1], 1});
  return Windows(call.kernels, window, x);
}

/// Sets the pixels of `target`, a view of channels-last images. `filters` is [columns, source channels,
/// taps...].
bool correlate_in_pairs(const TunedCall& call, const ops::Window& window, const Array& source,
                        const ArrayRef& filters, const Array& target) {
  const int rank = window.rank + 2;
  const std::int64_t columns = target.shape()[1];
  const std::int64_t depth = filters->shape().numel() / columns;
  const ArrayRef dense = call.engine.densify(filters, channels_last(rank), DType::bf16);
  const PackedPairs packed(call, {dense->data(), depth, 1}, columns, depth);
  if (is_padded(window) && !packed.is_finite()) return false;

  const Layout& layout = target.layout();
  const std::int64_t pixels = layout.shape.numel() / columns;
  const bool is_dense = layout.is_dense(channels_last(rank));
  const auto offset_of = [&](std::int64_t pixel) {
    std::int64_t offset = layout.offset;
    for (int axis = rank - 1; axis >= 2; pixel /= layout.shape[axis--])
      offset += pixel % layout.shape[axis] * layout.strides[axis];
    return offset + pixel * layout.strides[0];
  };
  packed.multiply(pixels, windows_of(call, window, source), {},
                  [&](const Region& region, float* sums, std::int64_t pitch) {
                    for (std::int64_t row = 0; row < region.rows;) {
                      const std::int64_t pixel = region.row + row;
                      const std::int64_t run = std::min(
                          region.rows - row, is_dense ? pixels : layout.shape[-1] - pixel % layout.shape[-1]);
                      call.kernels.pairs.finish({run, region.columns, sums + row * pitch, pitch,
                                                 target.address_of(offset_of(pixel) + region.column),
                                                 is_dense ? columns : layout.strides[-1]});
                      row += run;
                    }
                  });
  return true;
}

/// The multiply-adds of each pass are those of a product of these sizes.
bool suits(const TunedCall& call, const ops::Conv& conv, const Shape& images, const Shape& filters) {
  return conv.groups == 1 &&
         suits_pairs(call, images.numel() / images[1], images[1], filters.numel() / images[1]);
}

ArrayRef image_of(const TunedCall& call, std::size_t input) {
  return call.engine.densify(call.inputs[input], channels_last(call.inputs[input]->shape().rank()),
                             DType::bf16);
}

/// Runs the stride phases that the axes from `axis` on have, with the earlier axes' set in the arguments.
bool run_phases(const TunedCall& call, const Slides& slides, int axis, ops::Window window,
                const Array& gradient, const Layout& filters, const Array& target) {
  if (axis == window.rank)
    return correlate_in_pairs(call, window, gradient, view_of(*call.inputs[1], filters), target);
  return std::ranges::all_of(slides[axis], [&](const Slide& slide) {
    if (slide.positions == 0) return true;
    const ArrayRef pixels =
        view_of(target, target.layout().sliced(axis + 2, slide.target, slide.positions, slide.target_step));
    if (slide.taps == 0) {
      const ArrayRef zero =
          ArrayRef::downcast(call.engine.upload({{}, DType::bf16}, std::array<std::byte, 2>{}));
      call.engine.copy(*view_of(*zero, zero->layout().expanded(pixels->shape())), *pixels);
      return true;
    }
    window.axes[axis] = {
        gradient.shape()[axis + 2], slide.positions, slide.taps, 1, -slide.source, slide.dilation};
    return run_phases(call, slides, axis + 1, window, gradient,
                      filters.sliced(axis + 2, slide.first_tap, slide.taps, slide.tap_step), *pixels);
  });
}

}  // namespace

runtime::Arrays run_in_pairs(const TunedCall& call, const ops::Conv& conv) {
  if (!suits(call, conv, call.results[0].shape, call.inputs[1]->shape())) return {};
  ArrayRef result = call.engine.allocate(call.results[0], channels_last(conv.window.rank + 2));
  if (!correlate_in_pairs(call, conv.window, *image_of(call, 0), call.inputs[1], *result)) return {};
  return runtime::Arrays::of(std::move(result));
}

runtime::Arrays run_in_pairs(const TunedCall& call, const ops::ConvDataGrad& grad) {
  const ops::Window& window = grad.conv.window;
  if (!suits(call, grad.conv, call.results[0].shape, call.inputs[1]->shape())) return {};
  ArrayRef result = call.engine.allocate(call.results[0], channels_last(window.rank + 2));
  Layout filters = call.inputs[1]->layout();
  std::swap(filters.shape[0], filters.shape[1]);
  std::swap(filters.strides[0], filters.strides[1]);
  if (!run_phases(call, backward_slides(window), 0, window, *image_of(call, 0), filters, *result)) return {};
  return runtime::Arrays::of(std::move(result));
}

// The sum runs over the pixels, so the left factor is the windows transposed.
runtime::Arrays run_in_pairs(const TunedCall& call, const ops::ConvWeightGrad& grad) {
  const TensorSpec& spec = call.results[0];
  if (!suits(call, grad.conv, call.inputs[0]->shape(), spec.shape)) return {};
  const std::int64_t columns = spec.shape[0];
  const ArrayRef gradient = image_of(call, 0);
  const PackedPairs packed(call, {gradient->data(), 1, columns}, columns,
                           gradient->shape().numel() / columns);
  if (is_padded(grad.conv.window) && !packed.is_finite()) return {};

  const ArrayRef x = image_of(call, 1);
  const RowPacker windows = windows_of(call, grad.conv.window, *x);
  const auto transposed_windows = [&](std::byte* target, std::int64_t pitch, const Region& region) {
    Scratch strip(region.rows * region.columns * size_of(DType::bf16));
    windows(strip.data(), region.rows, {region.column, region.row, region.columns, region.rows});
    rows_of(call, {strip.data(), 1, region.rows})(target, pitch, {0, 0, region.rows, region.columns});
  };
  const ArrayRef result = call.engine.allocate(spec, taps_first(spec.shape.rank()));
  packed.multiply(
      spec.shape.numel() / columns, transposed_windows, {},
      [&](const Region& region, float* sums, std::int64_t pitch) {
        call.kernels.pairs.finish({region.rows, region.columns, sums, pitch,
                                   result->address_of(region.row * columns + region.column), columns});
      });
  return call.finish(result, row_major(spec.shape.rank()));
}

}  // namespace kiln::detail::cpu
