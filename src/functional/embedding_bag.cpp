#include "kiln/functional/embedding_bag.hpp"

#include "kiln/array/placing.hpp"
#include "kiln/array/searching.hpp"
#include "kiln/ops/nn_functions.hpp"
#include "ops/formulas.hpp"

namespace kiln::detail {
namespace {

constexpr std::string_view op = "embedding_bag";

/// The bag of each of `count` indices in a row.
AnyTensor bags_at(const AnyTensor& offsets, std::int64_t count) {
  const AnyTensor starts = as_index(op, offsets);
  const AnyTensor is_first = equal(positions_along(starts, 0), 0);
  const AnyTensor is_valid =
      where(is_first, equal(starts, 0), starts >= roll(starts, 1, 0)) & (starts <= count);
  return searchsorted(starts, iota(starts.executor(), count), true) - 1 +
         zero_if_all(is_valid, op, "expected offsets that rise from 0 to at most the number of indices");
}

}  // namespace

AnyTensor embedding_bag(const AnyTensor& indices, const AnyTensor& weight, const AnyTensor& offsets,
                        const EmbeddingBagOptions& options, const AnyTensor& per_sample_weights) {
  const bool is_ragged = offsets.defined();
  if (indices.rank() != (is_ragged ? 1 : 2) ||
      (is_ragged && (offsets.rank() != 1 || offsets.shape()[0] == 0)))
    fail("{}: expected a matrix of indices, or a vector of them and one of offsets; got indices {}", op,
         indices.shape());
  AnyTensor rows = widen(embedding(indices, weight, {.padding_idx = options.padding_idx}));
  if (per_sample_weights.defined()) {
    if (options.mode != BagMode::sum || per_sample_weights.shape() != indices.shape())
      fail("{}: per_sample_weights needs the mode sum and the shape {}, got {}", op, indices.shape(),
           per_sample_weights.shape());
    rows = rows * unsqueeze(cast(per_sample_weights, rows.dtype()), -1);
  }
  if (!is_ragged && !options.padding_idx && indices.shape()[1] > 0) {
    const AnyTensor pooled = options.mode == BagMode::sum    ? sum(rows, 1)
                             : options.mode == BagMode::mean ? mean(rows, 1)
                                                             : extreme(rows, 1, false, true).values;
    return cast(pooled, weight.dtype());
  }

  // What belongs to no bag goes to one more, which is dropped.
  const std::int64_t count =
      is_ragged ? offsets.shape()[0] - (options.include_last_offset ? 1 : 0) : indices.shape()[0];
  AnyTensor bags =
      is_ragged ? bags_at(offsets, indices.shape()[0]) : expand(positions_along(indices, 0), indices.shape());
  if (options.padding_idx)
    bags = where(equal(indices, (*options.padding_idx + weight.shape()[0]) % weight.shape()[0]), count, bags);
  bags = flatten(bags, 0, -1);
  rows = flatten(rows, 0, -2);
  const AnyTensor zeros = full_like(rows, 0, with_size(rows.shape(), 0, count + 1));
  AnyTensor pooled = options.mode == BagMode::max
                         ? index_reduce(zeros, 0, bags, rows, ScatterReduction::amax, false)
                         : index_add(zeros, 0, bags, rows, 1);
  if (options.mode == BagMode::mean) {
    const AnyTensor sizes =
        index_add(full_like(rows, 0, Shape(count + 1)), 0, bags, full_like(rows, 1, bags.shape()), 1);
    pooled = pooled / unsqueeze(maximum(sizes, 1), 1);
  }
  return cast(narrow(pooled, 0, 0, count), weight.dtype());
}

}  // namespace kiln::detail
