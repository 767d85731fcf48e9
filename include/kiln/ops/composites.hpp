#pragma once

#include <cstdint>
#include <variant>

#include "kiln/core/shape.hpp"

// Ops that stay whole through autodiff. Each struct's comment gives its inputs and results.
namespace kiln::detail {

/// (x) -> the softmax along `axis`, or its logarithm.
struct Softmax {
  int axis = 0;
  bool log = false;
};

/// (gradient, `softmax`'s result) -> the gradient of its x.
struct SoftmaxGrad {
  Softmax softmax;
};

/// (logits [N, C, ...], target [N, 1, ...] of i64) -> (loss, row maximum, log of the sum of shifted
/// exponentials), each [N, 1, ...] and at least f32. The loss is 0 where the target is `ignore_index`.
/// Only the loss is differentiable.
struct CrossEntropy {
  std::int64_t ignore_index = -100;
};

/// (gradient, logits, target, row maximum, log of the sum) -> the gradient of `loss`'s logits.
struct CrossEntropyGrad {
  CrossEntropy loss;
};

/// (x, optional weight, optional bias) -> (y, variance, mean). y is x brought to mean 0 and variance 1 over
/// `axes`, times the weight, plus the bias; those two broadcast to x. The statistics keep the axes with size
/// 1, are at least f32, and are not differentiable.
struct Normalize {
  AxisSet axes;
  double eps = 0;
  /// If not, there is no mean, and the variance is the mean square.
  bool centers = true;
  bool has_weight = false;
  bool has_bias = false;
};

/// (gradient, x, variance, mean if there is one, weight if there is one) -> the gradient of `norm`'s x, or of
/// its weight.
struct NormalizeGrad {
  Normalize norm;
  bool is_of_weight = false;
};

/// (x) -> x, with no gradient. It is `detach` for code that does not know the backend.
struct Detach {};

/// (parameter, gradient, lr, velocity, step) -> (parameter, velocity, step). Without momentum the velocity
/// and the step are left out on both sides. `lr` and `step` have rank 0.
struct SgdUpdate {
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

/// (parameter, gradient, lr, mean, square mean, step) -> (parameter, mean, square mean, step).
struct AdamWUpdate {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
};

/// An op that has a definition in the public ops, which `Fusion` and the engine run in its place.
using Composite = std::variant<Softmax, SoftmaxGrad, CrossEntropy, CrossEntropyGrad, Normalize, NormalizeGrad,
                               Detach, SgdUpdate, AdamWUpdate>;

}  // namespace kiln::detail
