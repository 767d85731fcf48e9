#pragma once

#include <cstdint>
#include <variant>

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
using Composite = std::variant<Softmax, SoftmaxGrad, CrossEntropy, CrossEntropyGrad, SgdUpdate, AdamWUpdate>;

}  // namespace kiln::detail
