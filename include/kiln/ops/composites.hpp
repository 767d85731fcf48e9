#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <variant>

#include "kiln/core/shape.hpp"

// Ops that stay whole through autodiff. Each struct's comment gives its inputs and results.
namespace kiln::detail {

/// (x) -> the softmax along `axis`, or its logarithm.
struct Softmax {
  int axis = 0;
  bool log = false;

  friend bool operator==(const Softmax&, const Softmax&) = default;
};

/// (gradient, `softmax`'s result) -> the gradient of its x.
struct SoftmaxGrad {
  Softmax softmax;

  friend bool operator==(const SoftmaxGrad&, const SoftmaxGrad&) = default;
};

/// (logits [N, C, ...], target [N, 1, ...] of i64) -> (loss, row maximum, log of the sum of shifted
/// exponentials), each [N, 1, ...] and at least f32. The loss is 0 where the target is `ignore_index`.
/// Only the loss is differentiable.
struct CrossEntropy {
  std::int64_t ignore_index = -100;

  friend bool operator==(const CrossEntropy&, const CrossEntropy&) = default;
};

/// (gradient, logits, target, row maximum, log of the sum) -> the gradient of `loss`'s logits.
struct CrossEntropyGrad {
  CrossEntropy loss;

  friend bool operator==(const CrossEntropyGrad&, const CrossEntropyGrad&) = default;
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

  friend bool operator==(const Normalize&, const Normalize&) = default;
};

/// (gradient, x, variance, mean if there is one, weight if there is one) -> the gradient of `norm`'s x, or of
/// its weight.
struct NormalizeGrad {
  Normalize norm;
  bool is_of_weight = false;

  friend bool operator==(const NormalizeGrad&, const NormalizeGrad&) = default;
};

/// (query [N, H, L, E], key [N, G, S, E], value [N, G, S, V], the mask if there is one, and with dropout the
/// seed and offset of `Random`) -> (result [N, H, L, V], row maximum, log of the sum of shifted
/// exponentials). G divides H, and S is not 0. The mask has four axes that broadcast to the scores [N, H, L,
/// S], and is bool or of the compute type. The statistics are [N, H, L, 1], at least f32, and 0 for a query
/// that sees no key.
struct Attention {
  double scale = 1;
  /// If set, query `i` sees only the keys up to `i + diagonal`.
  std::optional<std::int64_t> diagonal = {};
  /// A weight is dropped where f32 draws of the scores' shape are below this.
  double dropout = 0;
  bool has_mask = false;

  int input_count() const { return 3 + (has_mask ? 1 : 0) + (dropout > 0 ? 2 : 0); }
  double factor_of_kept() const { return dropout == 1 ? 0 : 1 / (1 - dropout); }

  friend bool operator==(const Attention&, const Attention&) = default;
};

/// (`attention`'s inputs, its three results, gradient) -> the gradients of its query, key and value, or that
/// of its mask.
struct AttentionGrad {
  Attention attention;
  bool is_of_mask = false;

  friend bool operator==(const AttentionGrad&, const AttentionGrad&) = default;
};

/// (query [B, H, T, N], key [B, H, T, N], value [B, H, T, D], optional decay g [H] of the compute type) ->
/// [B, H, T, D], whose row t is the sum over the steps s before it of `g^|t - s| * dot(query[t], key[s]) *
/// value[s]`. All its gradients are this op again.
struct Recurrence {
  bool has_decay = false;
  /// Whether the sum is over the steps after t.
  bool is_reverse = false;
  /// How often the power is differentiated with respect to g.
  int order = 0;
  /// The most steps in a chunk of the definition, or 0 to leave that to the device.
  std::int64_t chunk = 0;

  int input_count() const { return has_decay ? 4 : 3; }

  friend bool operator==(const Recurrence&, const Recurrence&) = default;
};

/// (weights [..., L, L], value [..., L, D]) -> their product, for weights that are zero on and above the
/// diagonal. Those zeros stand for terms that are absent, so a value that is not finite reaches only the rows
/// after its own. It has no gradient.
struct TriangularProduct {
  /// Whether the zeros are on and below the diagonal, and a value reaches the rows before its own.
  bool is_upper = false;

  friend bool operator==(const TriangularProduct&, const TriangularProduct&) = default;
};

/// (a [M, K], b [K, N], a bias of at most one axis) -> `a @ b + bias`, rounded once and reshaped to `shape`,
/// whose last size is N.
struct Affine {
  Shape shape;

  friend bool operator==(const Affine&, const Affine&) = default;
};

/// (x) -> x, with no gradient. It is `detach` for code that does not know the backend.
struct Detach {
  friend bool operator==(const Detach&, const Detach&) = default;
};

// The optimizers' updates: (parameter, gradient, lr, moments..., step) -> (parameter, moments..., step). The
// moments have the parameter's shape and its compute type; `lr` and `step` have rank 0. An f32 parameter's
// gradient may have a half type.

/// Its moment is the velocity. Without momentum it has neither that nor a step.
struct SgdUpdate {
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;

  friend bool operator==(const SgdUpdate&, const SgdUpdate&) = default;
};

/// Its moments are the mean, the mean square, and with `amsgrad` the largest mean square so far.
struct AdamUpdate {
  double beta1 = 0;
  double beta2 = 0;
  double eps = 0;
  double weight_decay = 0;
  bool amsgrad = false;
  /// Whether the decay shrinks the parameter itself, as in AdamW, and is not added to the gradient.
  bool decouples = false;

  friend bool operator==(const AdamUpdate&, const AdamUpdate&) = default;
};

/// Its moments are the mean square, the velocity if there is momentum, and the mean if it is `centered`.
struct RmsPropUpdate {
  double alpha = 0;
  double eps = 0;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;

  friend bool operator==(const RmsPropUpdate&, const RmsPropUpdate&) = default;
};

/// Its moment is the sum of squares.
struct AdagradUpdate {
  double lr_decay = 0;
  double weight_decay = 0;
  double eps = 0;

  friend bool operator==(const AdagradUpdate&, const AdagradUpdate&) = default;
};

/// Its moment is the mean. The parameter is a matrix.
struct MuonUpdate {
  double weight_decay = 0;
  double momentum = 0;
  std::array<double, 3> coefficients = {};
  double eps = 0;
  int iterations = 0;
  bool nesterov = false;
  bool matches_adamw = false;

  friend bool operator==(const MuonUpdate&, const MuonUpdate&) = default;
};

/// An op that has a definition in the public ops, which `Fusion` and the engine run in its place.
using Composite = std::variant<Softmax, SoftmaxGrad, CrossEntropy, CrossEntropyGrad, Normalize, NormalizeGrad,
                               Attention, AttentionGrad, Recurrence, Detach, SgdUpdate, AdamUpdate,
                               RmsPropUpdate, AdagradUpdate, MuonUpdate, TriangularProduct, Affine>;

}  // namespace kiln::detail
