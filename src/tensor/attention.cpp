#include "kiln/tensor/attention.hpp"

#include <cmath>
#include <limits>

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "kiln/tensor/dropout.hpp"
#include "ops/along_axis.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {
namespace {

constexpr std::string_view op = "scaled_dot_product_attention";
constexpr double masked = -std::numeric_limits<double>::infinity();

/// Keys or values with each head repeated for the query heads that share it.
AnyTensor for_each_head(AnyTensor shared, const Shape& query) {
  Shape shape = shared.shape();
  if (query.rank() < 3 || shape.rank() < 3 || shape[-3] == 0 || query[-3] % shape[-3] != 0)
    fail("{}: cannot divide the heads of the query {} among those of {}", op, query, shape);
  if (shape[-3] == query[-3]) return shared;
  const Shape repeated = insert_axis(shape, shape.rank() - 2, query[-3] / shape[-3]);
  shape[-3] = query[-3];
  return reshape(expand(unsqueeze(std::move(shared), -3), repeated), shape);
}

/// The shape of the scores.
Shape check(const AnyTensor& query, const AnyTensor& key, const AnyTensor& value) {
  if (!is_floating(query.dtype()) || key.dtype() != query.dtype() || value.dtype() != query.dtype())
    fail("{}: expected one floating dtype, got {}, {} and {}", op, query.dtype(), key.dtype(), value.dtype());
  const auto batch = [](const AnyTensor& x) { return sub_shape(x.shape(), 0, x.rank() - 2); };
  std::optional<Shape> batches;
  if (query.rank() >= 2 && key.rank() >= 2 && value.rank() >= 2 && query.shape()[-1] == key.shape()[-1] &&
      key.shape()[-2] == value.shape()[-2])
    batches = broadcast_shapes(batch(query), batch(key));
  if (!batches || !broadcast_shapes(*batches, batch(value))) {
    fail("{}: expected a query [..., L, E], a key [..., S, E] and a value [..., S, V], got {}, {} and {}", op,
         query.shape(), key.shape(), value.shape());
  }
  return concat_shapes(*batches, {query.shape()[-2], key.shape()[-2]});
}

AnyTensor hide_later_keys(AnyTensor scores) {
  AnyTensor is_seen =
      map(Fn::le, positions_along(scores, scores.rank() - 1), positions_along(scores, scores.rank() - 2));
  return where(std::move(is_seen), std::move(scores), masked);
}

/// The softmax of the masked scores, with zeros and not NaN in a row that is all masked.
AnyTensor masked_softmax(AnyTensor scores, const AnyTensor& mask) {
  scores = mask.dtype() == DType::boolean ? where(mask, scores, masked) : scores + cast(mask, scores.dtype());
  const AnyTensor is_empty = all(equal(scores, masked), -1, true);
  return where(is_empty, 0, softmax(where(is_empty, 0, std::move(scores)), -1, false));
}

}  // namespace

AnyTensor attention(AnyTensor query, AnyTensor key, AnyTensor value, const Attention& options) {
  if (options.groups_queries) {
    key = for_each_head(std::move(key), query.shape());
    value = for_each_head(std::move(value), query.shape());
  }
  const Shape shape = check(query, key, value);
  const AnyTensor& mask = options.mask;
  if (mask.defined() && (!broadcasts_to(mask.shape(), shape) ||
                         !(mask.dtype() == DType::boolean || is_floating(mask.dtype())))) {
    fail("{}: expected a bool or floating mask that broadcasts to {}, got {} of shape {}", op, shape,
         mask.dtype(), mask.shape());
  }
  const DType dtype = query.dtype();
  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(query.shape()[-1])));

  // Scores that were rounded to a half type would spoil the weights.
  AnyTensor scores = matmul(widen(std::move(query)) * scale, transpose(widen(std::move(key)), -2, -1));
  if (options.is_causal) scores = hide_later_keys(std::move(scores));
  AnyTensor weights =
      mask.defined() ? masked_softmax(std::move(scores), mask) : softmax(std::move(scores), -1, false);
  return cast(matmul(dropout(std::move(weights), options.dropout, true), widen(std::move(value))), dtype);
}

}  // namespace kiln::detail
