#include <cmath>
#include <utility>

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "kiln/ops/elementwise.hpp"
#include "kiln/ops/nn_functions.hpp"
#include "ops/along_axis.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {
namespace {

/// The values of `value`, with the gradient of `rows` times `factor`.
AnyTensor with_gradient_of(const AnyTensor& rows, Operand factor, AnyTensor value) {
  return cast(run(ops::Detach{}, std::move(value)) + (rows - run(ops::Detach{}, rows)) * std::move(factor),
              rows.dtype());
}

AnyTensor shortened(const AnyTensor& rows, double max_norm, double p) {
  const AnyTensor sizes = map(Fn::abs, widen(rows));
  const AnyTensor norms = std::isinf(p) ? reduce(ops::Reduce::Kind::max, sizes, 1, true)
                                        : pow(sum(pow(sizes, p), 1, true), 1 / p);
  return rows * where(map(Fn::gt, norms, max_norm), max_norm / (norms + 1e-7), 1);
}

/// For each of the indices [n, 1], how often it occurs among them.
AnyTensor frequencies(const AnyTensor& indices, std::int64_t rows, DType dtype) {
  Executor& executor = indices.executor();
  AnyTensor counts = run(ops::ScatterAdd{0, "embedding"}, full(executor, {{rows, 1}, dtype}, 0), indices,
                         full(executor, {indices.shape(), dtype}, 1));
  return run(ops::Gather{0, "embedding"}, std::move(counts), indices);
}

/// Positions differ from sample to sample, so the axes before their last are the first of `tokens`.
/// Broadcasting from the right would take [B, T] for [H, T].
AnyTensor aligned_with(const Shape& tokens, AnyTensor positions) {
  Shape shape = positions.shape();
  while (shape.rank() > 1 && shape.rank() < tokens.rank()) shape = insert_axis(shape, shape.rank() - 1, 1);
  if (!broadcasts_to(shape, tokens)) {
    fail("rotary_embedding: expected positions [T], [B, T] or with an axis for each of {}, got {}", tokens,
         positions.shape());
  }
  return reshape(std::move(positions), shape);
}

}  // namespace

AnyTensor embedding(AnyTensor indices, AnyTensor weight, const EmbeddingOptions& options) {
  if ((indices.dtype() != DType::i64 && indices.dtype() != DType::i32) || weight.rank() != 2) {
    fail("embedding: expected i64 or i32 indices and then a weight with 2 axes, got {} and shape {}",
         indices.dtype(), weight.shape());
  }
  const std::int64_t count = weight.shape()[0];
  const Shape shape = concat_shapes(indices.shape(), weight.shape()[1]);
  const std::optional<std::int64_t> padding = options.padding_idx;
  if (padding && (*padding < -count || *padding >= count))
    fail("embedding: padding_idx {} is out of range for {} rows", *padding, count);
  if (options.max_norm && !(*options.max_norm >= 0 && options.norm_type > 0 && is_floating(weight.dtype()))) {
    fail(
        "embedding: expected a floating weight, a max_norm of at least 0 and a positive norm_type, got {}, "
        "{} and {}",
        weight.dtype(), *options.max_norm, options.norm_type);
  }

  indices = unsqueeze(flatten(cast(std::move(indices), DType::i64), 0, -1), 1);
  AnyTensor rows = run(ops::Gather{0, "embedding"}, std::move(weight), expand(indices, {-1, shape[-1]}));
  if (!is_floating(rows.dtype())) return reshape(std::move(rows), shape);
  if (options.max_norm)
    rows = with_gradient_of(rows, 1, shortened(rows, *options.max_norm, options.norm_type));
  if (options.scale_grad_by_freq)
    rows = with_gradient_of(rows, 1 / frequencies(indices, count, compute_type(rows.dtype())), rows);
  if (padding)
    rows = where(equal(indices, *padding < 0 ? *padding + count : *padding), run(ops::Detach{}, rows), rows);
  return reshape(std::move(rows), shape);
}

AnyTensor rotary_embedding(AnyTensor x, AnyTensor positions, const RotaryOptions& options) {
  const auto [shape, dtype] = x.spec();
  if (shape.rank() < 2 || !is_floating(dtype))
    fail("rotary_embedding: expected a floating input [..., T, D], got {} of shape {}", dtype, shape);
  const std::int64_t turned = options.rotary_dim.value_or(shape[-1]);
  if (turned < 2 || turned > shape[-1] || turned % 2 != 0)
    fail("rotary_embedding: expected an even number of features from 2 to {}, got {}", shape[-1], turned);
  if (!(options.base > 0)) fail("rotary_embedding: expected a positive base, got {}", options.base);
  Executor& executor = x.executor();
  if (!positions.defined()) positions = iota(executor, shape[-2]);
  positions = aligned_with(drop_axis(shape, shape.rank() - 1), std::move(positions));

  x = widen(std::move(x));
  const std::int64_t pairs = turned / 2;
  const AnyTensor speeds = pow(options.base, arange(executor, 0, pairs, 1, x.dtype()) / -pairs);
  const AnyTensor angles = unsqueeze(cast(std::move(positions), x.dtype()), -1) * speeds;
  const AnyTensor cosines = map(Fn::cos, angles);
  const AnyTensor sines = map(Fn::sin, angles);
  const AnyTensor a = options.interleaved ? slice(x, -1, 0, turned, 2) : slice(x, -1, 0, pairs, 1);
  const AnyTensor b = options.interleaved ? slice(x, -1, 1, turned, 2) : slice(x, -1, pairs, turned, 1);

  AnyTensors parts{cast(a * cosines - b * sines, dtype), cast(a * sines + b * cosines, dtype)};
  if (options.interleaved) parts = {flatten(stack(parts, -1), -2, -1)};
  if (turned < shape[-1]) parts.push_back(cast(slice(x, -1, turned, {}, 1), dtype));
  return parts.size() == 1 ? parts[0] : cat(parts, -1);
}

}  // namespace kiln::detail
