#include "kiln/tensor/attention.hpp"

#include <algorithm>
#include <cmath>

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "kiln/ops/autocast.hpp"
#include "ops/operators.hpp"
#include "tensor/random_stream.hpp"

namespace kiln::detail {
namespace {

constexpr std::string_view op = "scaled_dot_product_attention";

/// The sizes before the last two. Keys and values count with the query's heads if those may share them.
Shape batch_of(const AnyTensor& x, const AnyTensor& query, bool is_shared) {
  Shape batch = sub_shape(x.shape(), 0, x.rank() - 2);
  if (!is_shared) return batch;
  if (query.rank() < 3 || x.rank() < 3 || batch[-1] == 0 || query.shape()[-3] % batch[-1] != 0)
    fail("{}: cannot divide the heads of the query {} among those of {}", op, query.shape(), x.shape());
  batch[-1] = query.shape()[-3];
  return batch;
}

/// The leading sizes of the result.
Shape check(const AnyTensor& query, const AnyTensor& key, const AnyTensor& value,
            const AttentionArguments& options) {
  if (!is_floating(query.dtype()) || key.dtype() != query.dtype() || value.dtype() != query.dtype())
    fail("{}: expected one floating dtype, got {}, {} and {}", op, query.dtype(), key.dtype(), value.dtype());
  std::optional<Shape> batch;
  if (query.rank() >= 2 && key.rank() >= 2 && value.rank() >= 2 && query.shape()[-1] == key.shape()[-1] &&
      key.shape()[-2] == value.shape()[-2])
    batch = try_broadcast(batch_of(query, query, false), batch_of(key, query, options.groups_queries));
  if (batch) batch = try_broadcast(*batch, batch_of(value, query, options.groups_queries));
  if (!batch) {
    fail("{}: expected a query [..., L, E], a key [..., S, E] and a value [..., S, V], got {}, {} and {}", op,
         query.shape(), key.shape(), value.shape());
  }
  const Shape scores = concat_shapes(*batch, {query.shape()[-2], key.shape()[-2]});
  if (const AnyTensor& mask = options.mask;
      mask.defined() && (!broadcasts_to(mask.shape(), scores) ||
                         !(mask.dtype() == DType::boolean || is_floating(mask.dtype())))) {
    fail("{}: expected a bool or floating mask that broadcasts to {}, got {} of shape {}", op, scores,
         mask.dtype(), mask.shape());
  }
  if (!(options.dropout >= 0 && options.dropout <= 1))
    fail("{}: expected a dropout probability from 0 to 1, got {}", op, options.dropout);
  if (options.causal_offset < 0 || options.causal_offset > scores[-1])
    fail("{}: expected a causal offset from 0 to {}, got {}", op, scores[-1], options.causal_offset);
  return *batch;
}

/// x with the axes before its last three broadcast to `outer`, and merged into one.
AnyTensor with_four_axes(AnyTensor x, const Shape& outer) {
  while (x.rank() < 3) x = unsqueeze(std::move(x), 0);
  const Shape inner = sub_shape(x.shape(), x.rank() - 3, x.rank());
  return reshape(expand(std::move(x), concat_shapes(outer, inner)), concat_shapes(outer.numel(), inner));
}

/// x [N, G, ...] with each head repeated, so that there are `heads`.
AnyTensor with_heads(AnyTensor x, std::int64_t heads) {
  const Shape shape = x.shape();
  if (shape[1] == heads) return x;
  return reshape(expand(unsqueeze(std::move(x), 2), insert_axis(shape, 2, heads / shape[1])),
                 with_size(shape, 1, heads));
}

AnyTensor prepared_mask(AnyTensor mask, const Shape& outer, DType dtype) {
  if (mask.dtype() != DType::boolean) mask = cast(std::move(mask), compute_type(dtype));
  while (mask.rank() < 4) mask = unsqueeze(std::move(mask), 0);
  const Shape own_outer = sub_shape(mask.shape(), 0, mask.rank() - 3);
  return with_four_axes(std::move(mask), own_outer.numel() == 1 ? own_outer : outer);
}

}  // namespace

AnyTensor attention(AnyTensor query, AnyTensor key, AnyTensor value, const AttentionArguments& options) {
  for (AnyTensor* input : {&query, &key, &value}) *input = cast_down(std::move(*input));
  const Shape batch = check(query, key, value, options);
  const Shape shape = concat_shapes(batch, {query.shape()[-2], value.shape()[-1]});
  const Shape outer = sub_shape(batch, 0, std::max(batch.rank() - 1, 0));
  const std::int64_t heads = batch.rank() > 0 ? batch[-1] : 1;

  AnyTensors inputs =
      AnyTensors::of(with_heads(with_four_axes(std::move(query), outer), heads),
                     with_four_axes(std::move(key), outer), with_four_axes(std::move(value), outer));
  const Shape scores = with_size(inputs[0].shape(), 3, inputs[1].shape()[2]);
  if (inputs[1].shape()[1] != inputs[2].shape()[1] || scores.numel() == 0) {
    for (const int shared : {1, 2}) inputs[shared] = with_heads(std::move(inputs[shared]), heads);
  }
  if (scores.numel() == 0)
    return reshape(matmul(matmul(inputs[0], transpose(inputs[1], 2, 3)), inputs[2]), shape);

  Executor& executor = inputs[0].executor();
  const ops::Attention descriptor{
      options.scale.value_or(1 / std::sqrt(static_cast<double>(inputs[0].shape()[3]))),
      options.is_causal ? std::optional(options.causal_offset) : std::nullopt, options.dropout,
      options.mask.defined()};
  if (descriptor.has_mask) inputs.push_back(prepared_mask(options.mask, outer, inputs[0].dtype()));
  if (descriptor.dropout > 0) {
    check_spec(op, {scores});
    auto [seed, offset] = take_dropout_words(executor, scores.numel());
    inputs.push_back(std::move(seed));
    inputs.push_back(std::move(offset));
  }
  return reshape(std::move(run(executor, descriptor, inputs)[0]), shape);
}

}  // namespace kiln::detail
