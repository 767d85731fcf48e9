#include "kiln/ops/composite/attention.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "core/shape_math.hpp"
#include "ops/along_axis.hpp"
#include "ops/operators.hpp"

namespace kiln::ops {

using namespace detail;

namespace {

constexpr double hidden = -std::numeric_limits<double>::infinity();

AnyTensor flipped(AnyTensor matrices) { return transpose(std::move(matrices), 2, 3); }

/// The terms that the forward and backward definitions share. Both materialize the whole score matrix, in the
/// compute type, since rounded scores would spoil the softmax.
class Terms {
 public:
  Terms(const Attention& op, const AnyTensors& inputs)
      : op_(op),
        inputs_(inputs),
        query(stacked(widen(inputs[0]) * op.scale)),
        key(widen(inputs[1])),
        value(widen(inputs[2])) {}

  /// Stacks the query heads that share a key head into one matrix, so that keys and values are not repeated.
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

  struct Softmax {
    AnyTensor weights, peak, total;
  };

  Softmax softmax() const {
    const AnyTensor all = scores();
    AnyTensor peak = run(Detach{}, reduce(Reduce::Kind::max, all, 3, true));
    peak = where(equal(peak, hidden), 0, peak);
    const AnyTensor powers = exp(all - peak);
    AnyTensor total = sum(powers, 3, true);
    total = where(equal(total, 0), 1, total);
    return {powers / total, peak, total};
  }

  AnyTensor after_dropout(AnyTensor x) const {
    if (op_.dropout == 0) return x;
    const auto end = static_cast<std::size_t>(op_.input_count());
    AnyTensor draws = run(Random{{x.shape(), DType::f32}}, inputs_[end - 2], inputs_[end - 1]);
    return std::move(x) * map(Fn::ge, std::move(draws), op_.dropout) * op_.factor_of_kept();
  }

 private:
  const Attention& op_;
  const AnyTensors& inputs_;

 public:
  const AnyTensor query;
  const AnyTensor key;
  const AnyTensor value;
};

/// The number of (query, key) pairs that the causal diagonal leaves visible.
double count_pairs(const Attention& op, Specs inputs) {
  const Shape& query = inputs[0]->shape;
  const std::int64_t keys = inputs[1]->shape[2];
  std::int64_t pairs = 0;
  for (std::int64_t row = 0; row < query[2]; ++row)
    pairs += std::clamp<std::int64_t>(row + op.diagonal.value_or(keys) + 1, 0, keys);
  return static_cast<double>(pairs) * static_cast<double>(query[0] * query[1]);
}

}  // namespace

ResultSpecs Attention::results(Specs inputs) const {
  const auto& [shape, dtype] = *inputs[0];
  const TensorSpec statistic{with_size(shape, 3, 1), compute_type(dtype)};
  return {{with_size(shape, 3, inputs[2]->shape[3]), dtype}, statistic, statistic};
}

AnyTensors Attention::define(AnyTensors& inputs) const {
  const Terms terms(*this, inputs);
  auto [weights, peak, total] = terms.softmax();
  AnyTensor result =
      terms.unstacked(matmul(terms.stacked(terms.after_dropout(std::move(weights))), terms.value));
  return AnyTensors::of(cast(std::move(result), inputs[0].dtype()), peak, log(total));
}

double Attention::multiply_adds(Specs inputs) const {
  return count_pairs(*this, inputs) * static_cast<double>(inputs[0]->shape[3] + inputs[2]->shape[3]);
}

ResultSpecs AttentionGrad::results(Specs inputs) const {
  return is_of_mask ? ResultSpecs{*inputs[3]} : ResultSpecs{*inputs[0], *inputs[1], *inputs[2]};
}

AnyTensors AttentionGrad::define(AnyTensors& inputs) const {
  const Terms terms(attention, inputs);
  const AnyTensor gradient = terms.stacked(widen(inputs.back()));
  // The saved statistics may be those of scores that a kernel rounded otherwise. The weights would then not
  // sum to 1, and the difference below would not cancel.
  const AnyTensor weights = terms.softmax().weights;
  const AnyTensor of_weights = terms.after_dropout(terms.unstacked(matmul(gradient, flipped(terms.value))));
  AnyTensor of_scores = weights * (of_weights - sum(of_weights * weights, 3, true));
  if (is_of_mask) return AnyTensors::of(sum_to(std::move(of_scores), inputs[3].shape()));

  const DType dtype = inputs[0].dtype();
  of_scores = terms.stacked(std::move(of_scores));
  return AnyTensors::of(cast(terms.unstacked(matmul(of_scores, terms.key)) * attention.scale, dtype),
                        cast(matmul(flipped(of_scores), terms.query), dtype),
                        cast(matmul(flipped(terms.stacked(terms.after_dropout(weights))), gradient), dtype));
}

// Backward computes the scores again, and has four more products.
double AttentionGrad::multiply_adds(Specs inputs) const {
  if (is_of_mask) return attention.multiply_adds(inputs);
  return count_pairs(attention, inputs) *
         static_cast<double>(3 * inputs[0]->shape[3] + 2 * inputs[2]->shape[3]);
}

ResultSpecs CachedAttention::results(Specs inputs) const {
  return {{with_size(inputs[0]->shape, 3, inputs[2]->shape[3]), inputs[0]->dtype},
          *inputs[3],
          *inputs[4],
          *inputs[5]};
}

AnyTensors CachedAttention::define(AnyTensors& inputs) const {
  const AnyTensor starts = reshape(inputs[5], {inputs[5].shape()[0], 1, 1, 1});
  const AnyTensor own = starts + positions_along(inputs[0], 2);
  const AnyTensor cached = positions_along(inputs[3], 2);
  const std::int64_t count = inputs[0].shape()[2];
  AnyTensors results(4);
  for (const std::size_t i : {1, 2})
    results[i] =
        run(Scatter{2, "KvCache", true}, std::move(inputs[i + 2]), expand(own, inputs[i].shape()), inputs[i]);
  // What a truncated cache still holds may not be finite.
  const auto valid = [&](const AnyTensor& x) { return where(map(Fn::lt, cached, starts + count), x, 0); };
  AnyTensors operands{inputs[0], valid(results[1]), valid(results[2]), map(Fn::le, flipped(cached), own)};
  results[0] = std::move(run(own.executor(), Attention{.scale = scale, .has_mask = true}, operands)[0]);
  results[3] = inputs[5] + count;
  return results;
}

}  // namespace kiln::ops
