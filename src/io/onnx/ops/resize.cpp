#include <algorithm>
#include <cmath>

#include "functions/resample.hpp"
#include "io/onnx/ops/common.hpp"

namespace kiln::detail::onnx {
namespace {

using Reals = std::vector<double>;

struct Stretch {
  std::int64_t inputs;
  std::int64_t outputs;
  double scale;
  /// The part of the input that "tf_crop_and_resize" covers, as fractions.
  double start = 0;
  double end = 1;
};

/// Resamples one axis after the other.
class Resizer {
 public:
  /// The op `Upsample`, and `Resize` before opset 11, have only the simplest convention.
  Resizer(const Call& call, bool is_early)
      : mode_(call.choice("mode", {"nearest", "linear", "bilinear", "cubic"})),
        transformation_(is_early ? "asymmetric"
                                 : call.choice("coordinate_transformation_mode",
                                               {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                                "align_corners", "asymmetric", "tf_half_pixel_for_nn",
                                                "tf_crop_and_resize"})),
        rounding_(is_early ? "floor"
                           : call.choice("nearest_mode",
                                         {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
        sharpness_(call.real("cubic_coeff_a", usual_sharpness)),
        extrapolation_(call.real("extrapolation_value", 0)),
        antialiases_(call.flag("antialias")),
        excludes_outside_(call.flag("exclude_outside")) {}

  bool crops() const { return transformation_ == "tf_crop_and_resize"; }
  bool picks() const { return mode_ == "nearest"; }

  AnyTensor resample(AnyTensor x, int axis, const Stretch& stretch) const {
    if (stretch.scale == 1 && stretch.inputs == stretch.outputs && stretch.start == 0 && stretch.end == 1)
      return x;
    if (stretch.outputs == 0) return slice(std::move(x), axis, 0, 0, 1);
    return (picks() ? nearest(stretch) : filtered(stretch)).apply(std::move(x), axis);
  }

  /// Replaces the results whose positions lie outside the input.
  AnyTensor extrapolate(AnyTensor y, int axis, const Stretch& stretch) const {
    std::vector<std::uint8_t> is_outside;
    for (std::int64_t output = 0; output < stretch.outputs; ++output) {
      const auto at = position<float>(stretch, output);
      is_outside.push_back(at < 0 || at > static_cast<float>(stretch.inputs - 1) ? 1 : 0);
    }
    const TensorSpec spec{line_shape(y.rank(), axis, stretch.outputs), DType::boolean};
    return like(y, where(upload(y.executor(), spec, DType::u8, std::as_bytes(std::span(is_outside))),
                         extrapolation_, y));
  }

 private:
  /// Where an output lies in the input.
  template <class Real>
  Real position(const Stretch& axis, std::int64_t output) const {
    constexpr Real half = 0.5;
    const auto x = static_cast<Real>(output);
    const auto scale = static_cast<Real>(axis.scale);
    const auto inputs = static_cast<Real>(axis.inputs);
    const auto outputs = static_cast<Real>(axis.outputs);
    if (transformation_ == "asymmetric") return x / scale;
    if (transformation_ == "tf_half_pixel_for_nn") return (x + half) / scale;
    if (transformation_ == "align_corners") return outputs == 1 ? 0 : x * (inputs - 1) / (outputs - 1);
    if (transformation_ == "pytorch_half_pixel" && outputs == 1) return 0;
    if (crops()) {
      const auto start = static_cast<Real>(axis.start);
      const auto end = static_cast<Real>(axis.end);
      return outputs == 1 ? half * (start + end) * (inputs - 1)
                          : start * (inputs - 1) + x * (end - start) * (inputs - 1) / (outputs - 1);
    }
    const Real offset = transformation_ == "half_pixel_symmetric" ? half * (inputs - outputs / scale) : 0;
    return offset + (x + half) / scale - half;
  }

  /// Computes positions in f32, as ONNX Runtime and PyTorch do, since rounding decides which element is
  /// taken.
  Resampling nearest(const Stretch& axis) const {
    Resampling map("Resize", axis.inputs, axis.outputs, 1);
    for (std::int64_t output = 0; output < axis.outputs; ++output) {
      const double at = position<float>(axis, output);
      const double rounded = rounding_ == "floor"               ? std::floor(at)
                             : rounding_ == "ceil"              ? std::ceil(at)
                             : rounding_ == "round_prefer_ceil" ? std::floor(at + 0.5)
                                                                : std::ceil(at - 0.5);
      map.set(output, 0, Scalar(rounded).integer(), 1);
    }
    return map;
  }

  Resampling filtered(const Stretch& axis) const {
    const bool is_cubic = mode_ == "cubic";
    const double width = antialiases_ ? std::max(1 / axis.scale, 1.0) : 1;
    const auto reach = static_cast<std::int64_t>(std::ceil((is_cubic ? 2 : 1) * width));
    Resampling map("Resize", axis.inputs, axis.outputs, 2 * reach);
    for (std::int64_t output = 0; output < axis.outputs; ++output) {
      const auto at = position<double>(axis, output);
      const std::int64_t first = Scalar(std::floor(std::clamp(at, -0x1p40, 0x1p40))).integer() + 1 - reach;
      const auto weight = [&](std::int64_t input) {
        if (excludes_outside_ && (input < 0 || input >= axis.inputs)) return 0.0;
        return filter_weight(std::abs(at - static_cast<double>(input)) / width, is_cubic, sharpness_);
      };
      double total = 0;
      for (std::int64_t tap = 0; tap < 2 * reach; ++tap) total += weight(first + tap);
      for (std::int64_t tap = 0; tap < 2 * reach; ++tap)
        map.set(output, tap, first + tap, weight(first + tap) / total);
    }
    return map;
  }

  std::string_view mode_;
  std::string_view transformation_;
  std::string_view rounding_;
  double sharpness_;
  double extrapolation_;
  bool antialiases_;
  bool excludes_outside_;
};

/// An input that is left out and one that is empty mean the same.
Reals reals_or_none(const Call& call, int index) {
  return call.has(index) ? call.value(index).reals() : Reals();
}

void stretch_to(std::vector<Stretch>& stretches, const Reals& sizes, std::string_view policy) {
  Reals ratios;
  for (std::size_t i = 0; i < sizes.size(); ++i)
    ratios.push_back(sizes[i] / static_cast<double>(stretches[i].inputs));
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    Stretch& axis = stretches[i];
    axis.scale = policy == "stretch"      ? ratios[i]
                 : policy == "not_larger" ? std::ranges::min(ratios)
                                          : std::ranges::max(ratios);
    axis.outputs =
        Scalar(policy == "stretch" ? sizes[i] : std::round(axis.scale * static_cast<double>(axis.inputs)))
            .integer();
  }
}

Results resize(Call& call) {
  const bool is_early = call.opset() < 11;
  const Resizer resizer(call, is_early);
  const Shape& shape = call.shape(0);
  const Axes axes = call.has("axes") ? Axes(call.integers("axes")) : axes_between(0, shape.rank());
  const std::size_t count = axes.rank();
  const Reals region = resizer.crops() ? reals_or_none(call, 1) : Reals();
  const auto scales = call.attribute<Reals>("scales", reals_or_none(call, is_early ? 1 : 2));
  const Reals sizes = reals_or_none(call, 3);
  if ((sizes.empty() ? scales : sizes).size() != count || (!region.empty() && region.size() != 2 * count))
    fail("expected scales or sizes for {} axes, got {} scales, {} sizes and a region of {}", count,
         scales.size(), sizes.size(), region.size());

  const auto axis_at = [&](std::size_t i) {
    return wrap_existing_axis("axes", axes[static_cast<int>(i)], shape);
  };
  std::vector<Stretch> stretches;
  for (std::size_t i = 0; i < count; ++i) {
    Stretch& axis = stretches.emplace_back(Stretch{shape[axis_at(i)], 0, sizes.empty() ? scales[i] : 1});
    if (!region.empty()) std::tie(axis.start, axis.end) = std::pair(region[i], region[count + i]);
    axis.outputs = Scalar(static_cast<float>(axis.inputs) * static_cast<float>(axis.scale)).integer();
  }
  stretch_to(stretches, sizes,
             call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}));
  Shape result = shape;
  for (std::size_t i = 0; i < count; ++i) result[axis_at(i)] = stretches[i].outputs;
  // ONNX Runtime and PyTorch both copy an image that keeps its size, whatever the scales.
  if (result == shape && !resizer.crops()) return call.value(0);
  call.make_room(result);
  if (result.numel() == 0) return full(call.executor(), {result, call.dtype(0)}, 0);
  if (shape.numel() == 0) fail("cannot resize the empty {} to {}", shape, result);

  const AnyTensor x = resizer.picks() ? call[0] : cast_up(call[0]);
  AnyTensor y = resizer.picks() ? x : cast(x, promote_types(x.dtype(), DType::f32));
  for (std::size_t i = count; i-- > 0;) y = resizer.resample(std::move(y), axis_at(i), stretches[i]);
  for (std::size_t i = 0; i < count && resizer.crops(); ++i)
    y = resizer.extrapolate(std::move(y), axis_at(i), stretches[i]);
  return like(x, std::move(y));
}

Results sample_grid(Call& call) {
  const std::string_view mode = call.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string_view padding = call.choice("padding_mode", {"zeros", "border", "reflection"});
  const GridSampleOptions options{mode == "nearest"         ? Interpolation::nearest
                                  : mode.ends_with("cubic") ? Interpolation::bicubic
                                                            : Interpolation::bilinear,
                                  padding == "zeros"    ? GridPadding::zeros
                                  : padding == "border" ? GridPadding::border
                                                        : GridPadding::reflection,
                                  call.flag("align_corners")};
  const AnyTensor x = cast_up(call[0]);
  const DType dtype = promote_types(x.dtype(), call.dtype(1));
  return like(x, grid_sample(cast(x, dtype), cast(call[1], dtype), options));
}

Results affine_grid_of(Call& call) {
  const Shape size = call.integers(1);
  call.make_room(size);
  const int rank = size.rank() - 2;
  if (rank < 2 || call.shape(0) != Shape{size[0], rank, rank + 1})
    fail("cannot map images of size {} by matrices {}", size, call.shape(0));
  const AnyTensor matrices =
      reshape(call[0], concat_shapes(line_shape(rank + 1, 0, size[0]), {rank, rank + 1}));
  AnyTensor grid = select(matrices, -1, rank);
  for (int i = 0; i < rank; ++i) {
    const std::int64_t count = size[i + 2];
    const AnyTensor positions =
        reshape(like(grid, iota(call.executor(), count)), line_shape(rank + 1 - i, 0, count));
    const AnyTensor coordinates = call.flag("align_corners")
                                      ? positions * 2 / std::max<std::int64_t>(count - 1, 1) - 1
                                      : (positions * 2 + 1) / count - 1;
    grid = grid + coordinates * select(matrices, -1, rank - 1 - i);
  }
  return grid;
}

constexpr Operator table[] = {
    {"Resize", resize, pure, at(1, 2)},
    {"Upsample", resize, pure, at(1)},
    {"GridSample", sample_grid},
    {"AffineGrid", affine_grid_of},
};

}  // namespace

std::span<const Operator> resize_ops() { return table; }

}  // namespace kiln::detail::onnx
