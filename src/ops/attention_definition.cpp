// Attention in smaller ops. It computes the whole matrix of scores, and computes it again for the gradient.
#include <limits>
#include <utility>

#include "ops/along_axis.hpp"
#include "ops/definitions.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {
namespace {

constexpr double hidden = -std::numeric_limits<double>::infinity();

AnyTensor flipped(AnyTensor matrices) { return transpose(std::move(matrices), 2, 3); }

/// What both directions share. It is all in the compute type, since rounded scores would spoil the weights.
class Terms {
 public:
  Terms(const Attention& op, const AnyTensors& inputs)
      : op_(op),
        inputs_(inputs),
        query(stacked(widen(inputs[0]) * op.scale)),
        key(widen(inputs[1])),
        value(widen(inputs[2])) {}

  /// With the query heads that share a key head as one matrix, so that keys and values are not repeated.
  AnyTensor stacked(AnyTensor x) const {
    const Shape shape = x.shape();
    const std::int64_t heads = inputs_[1].shape()[1];
    return reshape(std::move(x), {shape[0], heads, shape[1] / heads * shape[2], shape[3]});
  }
  AnyTensor unstacked(AnyTensor x) const {
    const Shape shape = with_size(inputs_[0].shape(), 3, x.shape()[3]);
    return reshape(std::move(x), shape);
  }

  AnyTensor scores() const {
    AnyTensor scores = unstacked(matmul(query, flipped(key)));
    if (op_.has_mask) {
      const AnyTensor& mask = inputs_[3];
      scores = mask.dtype() == DType::boolean ? where(mask, scores, hidden) : scores + mask;
    }
    if (!op_.diagonal) return scores;
    AnyTensor is_seen = map(Fn::le, positions_along(scores, 3), positions_along(scores, 2) + *op_.diagonal);
    return where(std::move(is_seen), std::move(scores), hidden);
  }

  AnyTensor after_dropout(AnyTensor x) const {
    if (op_.dropout == 0) return x;
    const auto end = static_cast<std::size_t>(op_.input_count());
    AnyTensor draws = run(ops::Random{{x.shape(), DType::f32}}, inputs_[end - 2], inputs_[end - 1]);
    return std::move(x) * map(Fn::ge, std::move(draws), op_.dropout) * op_.factor_of_kept();
  }

 private:
  const Attention& op_;
  const AnyTensors& inputs_;

 public:
  /// Scaled and stacked.
  const AnyTensor query;
  const AnyTensor key;
  const AnyTensor value;
};

}  // namespace

AnyTensors define(const Attention& op, AnyTensors& inputs) {
  const Terms terms(op, inputs);
  const AnyTensor scores = terms.scores();
  AnyTensor peak = run(Composite(Detach{}), reduce(ops::Reduce::Kind::max, scores, 3, true));
  peak = where(equal(peak, hidden), 0, peak);
  const AnyTensor powers = exp(scores - peak);
  AnyTensor total = sum(powers, 3, true);
  total = where(equal(total, 0), 1, total);
  AnyTensor result = terms.unstacked(matmul(terms.stacked(terms.after_dropout(powers / total)), terms.value));
  return AnyTensors::of(cast(std::move(result), inputs[0].dtype()), peak, log(total));
}

AnyTensors define(const AttentionGrad& op, AnyTensors& inputs) {
  const Terms terms(op.attention, inputs);
  const std::size_t end = inputs.size();
  const AnyTensor gradient = terms.stacked(widen(inputs[end - 1]));
  const AnyTensor weights = exp(terms.scores() - inputs[end - 3] - inputs[end - 2]);
  const AnyTensor of_weights = terms.after_dropout(terms.unstacked(matmul(gradient, flipped(terms.value))));
  AnyTensor of_scores = weights * (of_weights - sum(of_weights * weights, 3, true));
  if (op.is_of_mask) return AnyTensors::of(sum_to(std::move(of_scores), inputs[3].shape()));

  const DType dtype = inputs[0].dtype();
  of_scores = terms.stacked(std::move(of_scores));
  return AnyTensors::of(cast(terms.unstacked(matmul(of_scores, terms.key)) * op.attention.scale, dtype),
                        cast(matmul(flipped(of_scores), terms.query), dtype),
                        cast(matmul(flipped(terms.stacked(terms.after_dropout(weights))), gradient), dtype));
}

}  // namespace kiln::detail
