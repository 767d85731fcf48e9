#include "kiln/nn/loss_head.hpp"

#include <algorithm>
#include <vector>

#include "core/arithmetic.hpp"
#include "core/shape_math.hpp"
#include "functions/losses/classification.hpp"
#include "functions/losses/reduce_losses.hpp"
#include "kiln/autodiff/custom_gradient.hpp"
#include "kiln/autodiff/recompute.hpp"
#include "kiln/ops/autocast.hpp"
#include "kiln/ops/nn_functions.hpp"
#include "ops/scopes.hpp"

namespace kiln::detail {
namespace {

constexpr std::string_view op = "linear_cross_entropy";

/// Chunks of about equal size, in whole tiles of a matrix product.
std::int64_t default_chunk_size(std::int64_t samples, std::int64_t classes) {
  constexpr std::int64_t logits_in_a_chunk = std::int64_t{1} << 27;
  constexpr std::int64_t tile_rows = 128;
  const std::int64_t chunks = ceil_div(samples, std::max(logits_in_a_chunk / classes, tile_rows));
  return round_up(ceil_div(samples, chunks), tile_rows);
}

void check(const AnyTensor& input, const AnyTensor& target, const LossHead& head) {
  const Shape& weight = head.linear_weight.shape();
  if (input.rank() == 0 || weight.rank() != 2 || weight[0] == 0 || weight[1] != input.shape()[-1]) {
    fail("{}: expected an input [..., in] and a weight [classes, in] with at least one class, got {} and {}",
         op, input.shape(), weight);
  }
  if (head.linear_bias.defined() && head.linear_bias.shape() != Shape{weight[0]})
    fail("{}: expected a bias for each of {} classes, got shape {}", op, weight[0], head.linear_bias.shape());
  const Shape samples = drop_axis(input.shape(), input.rank() - 1);
  if (target.shape() != samples || is_floating(target.dtype()) || target.dtype() == DType::boolean) {
    fail("{}: an input of shape {} needs integer classes of shape {}, got {} of shape {}", op, input.shape(),
         samples, target.dtype(), target.shape());
  }
  if (head.chunk_size < 0) fail("{}: expected a chunk size of 0 or more, got {}", op, head.chunk_size);
}

/// A parameter that is cast down once for all chunks, and whose gradients from them add up in f32.
class SharedParameter {
 public:
  SharedParameter(const AnyTensor& parameter, bool is_differentiable) : value_(cast_down(parameter)) {
    if (!is_differentiable || transform_depth > 0 || !value_.defined() || value_.is_encoded() ||
        !is_half(value_.dtype()))
      return;
    // Only the gradient of this stand-in matters, so it takes no memory.
    sum_ = standing_for(parameter, expand(full(value_.executor(), {{}, DType::f32}, 0), value_.shape()));
  }

  AnyTensor for_one_chunk() const { return sum_.defined() ? standing_for(sum_, value_) : value_; }

 private:
  /// `value`, whose gradient goes to `source` as it is.
  static AnyTensor standing_for(const AnyTensor& source, const AnyTensor& value) {
    return autodiff::custom_gradient(value, AnyTensors::of(source),
                                     [](AnyTensor gradient) { return AnyTensors::of(std::move(gradient)); });
  }

  AnyTensor value_;
  AnyTensor sum_;
};

SampleLosses losses_of(AnyTensor rows, AnyTensor weight, AnyTensor bias, AnyTensor target,
                       const LossHead& head) {
  return sample_cross_entropies(op, linear(cast_down(std::move(rows)), std::move(weight), std::move(bias)),
                                std::move(target), head.class_weight, head.ignore_index,
                                head.label_smoothing);
}

SampleLosses losses_in_chunks(const AnyTensor& rows, const AnyTensor& target, const LossHead& head) {
  const std::int64_t samples = rows.shape()[0];
  const std::int64_t size = head.chunk_size > 0 || samples == 0
                                ? head.chunk_size
                                : default_chunk_size(samples, head.linear_weight.shape()[0]);
  if (size >= samples)
    return losses_of(rows, cast_down(head.linear_weight), cast_down(head.linear_bias), target, head);

  const SharedParameter weight(head.linear_weight, head.is_differentiable);
  const SharedParameter bias(head.linear_bias, head.is_differentiable);
  std::vector<AnyTensor> losses;
  std::vector<AnyTensor> weights;
  for (std::int64_t first = 0; first < samples; first += size) {
    autodiff::run_checkpointed([&] {
      const auto part_of = [&](const AnyTensor& x) { return slice(x, 0, first, first + size, 1); };
      SampleLosses chunk =
          losses_of(part_of(rows), weight.for_one_chunk(), bias.for_one_chunk(), part_of(target), head);
      losses.push_back(std::move(chunk.losses));
      weights.push_back(std::move(chunk.weights));
    });
    // The last ops on a chunk's logits could otherwise wait in the queue while the next chunks' are computed.
    if (fuses(rows.executor())) flush(rows.executor());
  }
  return {cat(losses, 0), cat(weights, 0)};
}

}  // namespace

AnyTensor linear_cross_entropy(const AnyTensor& input, const AnyTensor& target, const LossHead& head) {
  check(input, target, head);
  const std::int64_t samples = target.shape().numel();
  const auto [losses, weights] =
      losses_in_chunks(reshape(input, {samples, input.shape()[-1]}), reshape(target, {samples}), head);
  AnyTensor loss = reduce_losses(op, reshape(losses, target.shape()), head.reduction,
                                 total_weight_for(head.reduction, weights));
  return autocast_dtype() ? loss : cast(std::move(loss), input.dtype());
}

}  // namespace kiln::detail
