#include "common/few_queries.hpp"

#include <algorithm>

#include "runtime/run/op.hpp"

namespace kiln::detail::common {

bool FewQueries::takes(const ops::Composite& op, Specs inputs) {
  const auto* const plain = std::get_if<ops::Attention>(&op);
  if (plain != nullptr ? plain->dropout > 0 : !std::holds_alternative<ops::CachedAttention>(op)) return false;
  constexpr std::int64_t most_queries = 4;
  // A GPU's kernel counts in 32 bits, also in its partial results.
  const auto suits = [](const TensorSpec* x) {
    return x->shape.rank() < 4 || (x->shape.numel() > 0 && x->shape.numel() < 1 << 30);
  };
  const auto fills_vectors = [](const TensorSpec* x) { return x->shape[3] % 8 == 0 && x->shape[3] <= 256; };
  return inputs[0]->shape[2] <= most_queries && compute_type(inputs[0]->dtype) == DType::f32 &&
         inputs[0]->shape.numel() < 1 << 24 && std::ranges::all_of(inputs, suits) &&
         std::ranges::all_of(inputs.first(3), fills_vectors);
}

FewQueries::FewQueries(Engine& engine, const ops::Call& call, std::span<const ArrayRef> inputs)
    : batch(inputs[0]->shape()[0]),
      heads(inputs[0]->shape()[1]),
      key_heads(inputs[1]->shape()[1]),
      queries(inputs[0]->shape()[2]) {
  const auto readable = [&](const ArrayRef& array) {
    if (array->strides()[3] == 1 && access_bytes_of({array.get()}) == 16 && array->layout().reach() < 1 << 30)
      return array;
    ArrayRef copy = engine.allocate(array->spec(), row_major(4));
    engine.copy(*array, *copy);
    return copy;
  };
  query = readable(inputs[0]);
  result = engine.allocate(call.results[0], heads_as_in(*query));
  const auto& op = std::get<ops::Composite>(call.op);
  if (const auto* const cached = std::get_if<ops::CachedAttention>(&op)) {
    scale = cached->scale;
    new_key = readable(inputs[1]);
    new_value = readable(inputs[2]);
    key = runtime::writable(engine, inputs[3], row_major(4));
    value = runtime::writable(engine, inputs[4], row_major(4));
    lengths = runtime::writable(engine, inputs[5], row_major(1));
    keys = key->shape()[2];
    return;
  }
  const auto& plain = std::get<ops::Attention>(op);
  scale = plain.scale;
  key = readable(inputs[1]);
  value = readable(inputs[2]);
  const std::int64_t all_keys = key->shape()[2];
  diagonal = plain.diagonal.value_or(all_keys);
  keys = std::min(all_keys, diagonal + queries);
  if (plain.has_mask) {
    mask = inputs[3]->layout().reach() < 1 << 30 ? inputs[3] : engine.clone(*inputs[3]);
    mask = view_of(*mask, mask->layout().expanded({batch, heads, queries, all_keys}));
  }
  peak = engine.allocate(call.results[1], row_major(4));
  log_total = engine.allocate(call.results[2], row_major(4));
}

}  // namespace kiln::detail::common
