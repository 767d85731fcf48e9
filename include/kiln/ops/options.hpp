#pragma once

#include <cstdint>

#include "kiln/core/shape.hpp"

namespace kiln {

/// One number per axis: `2` or `{2, 1}`. In a convolution or pooling, one number serves all spatial axes.
using Sizes = Shape;

/// The zeros around a convolution's input.
class Padding {
 public:
  /// Equal amounts before and after each axis: `1` or `{1, 2}`.
  template <detail::Count... Amounts>
  Padding(Amounts... amounts) : before_(amounts...), after_(amounts...) {}
  Padding(const Sizes& amounts) : before_(amounts), after_(amounts) {}

  /// Different amounts before and after each axis.
  static Padding uneven(const Sizes& before, const Sizes& after) {
    Padding padding(before);
    padding.after_ = after;
    return padding;
  }

  /// Padding that keeps the input's size; an odd total puts the extra zero after. The stride must be 1.
  static Padding same() {
    Padding padding(0);
    padding.same_ = true;
    return padding;
  }

  const Sizes& before() const { return before_; }
  const Sizes& after() const { return after_; }
  bool is_same() const { return same_; }

 private:
  Sizes before_;
  Sizes after_;
  bool same_ = false;
};

/// The options of `conv1d`, `conv2d` and `conv3d`.
struct ConvOptions {
  Sizes stride = 1;
  Padding padding = 0;
  Sizes dilation = 1;
  std::int64_t groups = 1;
};

/// The options of `max_pool1d`, `max_pool2d` and `max_pool3d`.
struct MaxPoolOptions {
  /// The kernel size if empty.
  Sizes stride = {};
  /// At most half the kernel size.
  Sizes padding = 0;
  Sizes dilation = 1;
  /// Keeps a last window that hangs over the edge.
  bool ceil_mode = false;
};

/// How a loss function combines the losses of the samples. `batchmean`, which only `kl_div` takes, is the sum
/// divided by the size of axis 0.
enum class Reduction : std::uint8_t { none, mean, sum, batchmean };

}  // namespace kiln
