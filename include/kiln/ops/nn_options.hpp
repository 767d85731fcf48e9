#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <utility>
#include <vector>

#include "kiln/ops/options.hpp"

// The options of the functions that layers are made of.
namespace kiln {

/// The options of `conv_transpose1d`, `conv_transpose2d` and `conv_transpose3d`.
struct ConvTransposeOptions {
  Sizes stride = 1;
  /// Cut from both ends of the result.
  Sizes padding = 0;
  /// Added to the end of the result; less than the stride or the dilation.
  Sizes output_padding = 0;
  std::int64_t groups = 1;
  Sizes dilation = 1;
};

/// The options of `avg_pool1d`, `avg_pool2d` and `avg_pool3d`.
struct AvgPoolOptions {
  /// The kernel size if empty.
  Sizes stride = {};
  /// At most half the kernel size.
  Sizes padding = 0;
  /// Keeps a last window that hangs over the edge.
  bool ceil_mode = false;
  /// Whether the padding's zeros count towards a mean.
  bool count_include_pad = true;
  /// What each sum is divided by, in place of the count.
  std::optional<std::int64_t> divisor_override = {};
};

/// The options of `layer_norm`.
struct LayerNormOptions {
  /// Added to the variance.
  double eps = 1e-5;
};

/// The options of `group_norm`.
struct GroupNormOptions {
  /// Added to the variance.
  double eps = 1e-5;
};

/// The options of `rms_norm`.
struct RmsNormOptions {
  /// Added to the mean square. By default the machine epsilon of f64 for f64, and of f32 for the rest.
  std::optional<double> eps = {};
};

/// The options of `batch_norm`.
struct BatchNormOptions {
  /// Whether to use the batch's own statistics, and to update the running ones.
  bool training = false;
  /// The weight of the batch's statistics in the update of the running statistics.
  double momentum = 0.1;
  double eps = 1e-5;
};

/// How `pad` extends `1 2 3` on the left: by a constant, `3 2`, `1 1` or `2 3` respectively.
enum class PadMode : std::uint8_t { constant, reflect, replicate, circular };

/// The options of `pad`.
struct PadOptions {
  PadMode mode = PadMode::constant;
  /// For `PadMode::constant`.
  double value = 0;
};

/// How a value between the elements of an image is found.
enum class Interpolation : std::uint8_t {
  nearest,
  nearest_exact,  ///< The element whose centre is nearest, where `nearest` rounds down in `interpolate`.
  linear,         ///< For one spatial axis; `bilinear` is for two and `trilinear` for three.
  bilinear,
  trilinear,
  bicubic,
  area,  ///< Adaptive average pooling.
};

/// One factor for all spatial axes, or one for each: `2.0` or `{2.0, 0.5}`.
struct ScaleFactors {
  ScaleFactors() = default;
  ScaleFactors(double factor) : factors{factor} {}
  ScaleFactors(std::initializer_list<double> each) : factors(each) {}
  ScaleFactors(std::vector<double> each) : factors(std::move(each)) {}

  std::vector<double> factors;
};

/// The options of `interpolate`, which takes either `size` or `scale_factor`.
struct InterpolateOptions {
  Sizes size = {};
  /// The scaled sizes are rounded down.
  ScaleFactors scale_factor = {};
  Interpolation mode = Interpolation::nearest;
  /// Whether the centres of the outermost elements coincide, and not their outer edges. For the linear and
  /// cubic modes.
  bool align_corners = false;
  /// Whether positions follow the ratio of the rounded sizes, and not `scale_factor`.
  bool recompute_scale_factor = false;
  /// Widens the filter when shrinking, as Pillow does. For the linear and cubic modes.
  bool antialias = false;
};

/// How `grid_sample` treats positions outside its input.
enum class GridPadding : std::uint8_t { zeros, border, reflection };

/// The options of `grid_sample`.
struct GridSampleOptions {
  /// `bilinear`, also for three spatial axes, `nearest` or `bicubic`.
  Interpolation mode = Interpolation::bilinear;
  GridPadding padding_mode = GridPadding::zeros;
  /// Whether -1 and 1 are the centres of the outermost elements, and not their outer edges.
  bool align_corners = false;
};

/// The options of `embedding`.
struct EmbeddingOptions {
  /// A row that gets no gradient. A negative one counts from the end.
  std::optional<std::int64_t> padding_idx = {};
  /// A row with a larger norm is returned scaled to this norm. The weight is not modified.
  std::optional<double> max_norm = {};
  /// The `p` of the p-norm that `max_norm` bounds.
  double norm_type = 2;
  /// Divides each row's gradient by the number of times that it was looked up.
  bool scale_grad_by_freq = false;
};

/// The options of `rotary_embedding`.
struct RotaryOptions {
  /// Pair `i` of `n` is rotated by the angle `position / base^(i / n)`.
  double base = 10000;
  /// Whether a pair is two neighbours, as in GPT-J, and not one feature from each half, as in Llama.
  bool interleaved = false;
  /// How many of the leading features are rotated. All by default.
  std::optional<std::int64_t> rotary_dim = {};
};

}  // namespace kiln
