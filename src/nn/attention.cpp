#include "kiln/nn/attention.hpp"

#include <limits>
#include <tuple>

#include "core/fail.hpp"
#include "kiln/ops/elementwise.hpp"
#include "kiln/tensor/attention.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {
namespace {

constexpr std::string_view layer = "MultiheadAttention";

std::array<AnyTensor, 3> project(const Heads& heads, Heads::Call& call) {
  const std::array<std::int64_t, 4> bounds{0, heads.embed_dim, heads.embed_dim + heads.shared_dim(),
                                           heads.embed_dim + 2 * heads.shared_dim()};
  const auto part = [&](const AnyTensor& packed, int axis, std::size_t i) {
    return packed.defined() ? slice(packed, axis, bounds[i], bounds[i + 1], 1) : packed;
  };
  const auto apply = [](const AnyTensor& x, const AnyTensor& weight, const AnyTensor& bias) {
    return linear(cast_down(x), cast_down(weight), cast_down(bias));
  };
  const bool is_self = !call.inputs[1].defined();
  const bool is_packed = !call.weights[1].defined();
  const AnyTensor all =
      is_self && is_packed ? apply(call.inputs[0], call.weights[0], call.bias) : AnyTensor();
  std::array<AnyTensor, 3> projected;
  for (std::size_t i = 0; i < projected.size(); ++i) {
    projected[i] = all.defined() ? part(all, -1, i)
                                 : apply(call.inputs[is_self ? 0 : i],
                                         is_packed ? part(call.weights[0], 0, i) : call.weights[i],
                                         part(call.bias, 0, i));
  }
  return projected;
}

/// Checks that the mask has one of two shapes. Inverts a bool mask, since true means visible in `attention`.
AnyTensor converted(std::string_view name, const AnyTensor& mask, const Shape& one, const Shape& other) {
  if ((mask.shape() != one && mask.shape() != other) ||
      !(mask.dtype() == DType::boolean || is_floating(mask.dtype()))) {
    fail("{}: expected a bool or floating {} of shape {}, got {} {}", layer, name, one, mask.dtype(),
         mask.shape());
  }
  return mask.dtype() == DType::boolean ? equal(mask, false) : mask;
}

/// Combines the padding mask and the attention mask into one mask for scores [N, H, L, S].
AnyTensor joint_mask(const Heads::Call& call, const Shape& scores) {
  const std::int64_t batch = scores[0];
  const std::int64_t keys = scores[3];
  AnyTensor padding;
  AnyTensor mask;
  if (call.key_padding_mask.defined()) {
    padding = reshape(converted("key_padding_mask", call.key_padding_mask, {batch, keys},
                                batch == 1 ? Shape{keys} : Shape{batch, keys}),
                      {batch, 1, 1, keys});
  }
  if (call.attn_mask.defined()) {
    mask = converted("attn_mask", call.attn_mask, {scores[2], keys}, {batch * scores[1], scores[2], keys});
    if (mask.rank() == 3) mask = reshape(std::move(mask), scores);
  }
  if (!padding.defined() || !mask.defined()) return padding.defined() ? padding : mask;
  if (padding.dtype() != DType::boolean) std::swap(padding, mask);
  if (padding.dtype() != DType::boolean) return padding + mask;
  return mask.dtype() == DType::boolean ? padding * mask
                                        : where(padding, mask, -std::numeric_limits<double>::infinity());
}

AnyTensor attend_to_heads(const Heads& heads, const Heads::Call& call, AnyTensor query, AnyTensor key,
                          AnyTensor value) {
  const double dropout = call.is_training ? heads.dropout : 0;
  const std::int64_t count = query.shape()[2];
  const bool is_masked = call.key_padding_mask.defined() || call.attn_mask.defined();
  if (call.cache != nullptr && !is_masked && dropout == 0 && key.shape()[2] == count &&
      (call.is_causal || count == 1))
    return call.cache->attend(std::move(query), std::move(key), std::move(value), std::nullopt);

  // All checks come before the cache changes.
  const std::int64_t cached = call.cache != nullptr ? call.cache->length() : 0;
  AnyTensor mask = joint_mask(call, {query.shape()[0], heads.heads, count, cached + key.shape()[2]});
  if (call.cache != nullptr) std::tie(key, value) = call.cache->append(key, value);
  return attention(std::move(query), std::move(key), std::move(value),
                   {std::move(mask), dropout, call.is_causal, std::nullopt, /*groups_queries=*/true, cached});
}

}  // namespace

Heads Heads::checked() const {
  if (embed_dim < 1 || heads < 1 || embed_dim % heads != 0)
    fail("{}: cannot divide {} features into {} heads", layer, embed_dim, heads);
  if (kv_heads < 1 || heads % kv_heads != 0)
    fail("{}: cannot divide {} query heads among {} heads of keys and values", layer, heads, kv_heads);
  if (!(dropout >= 0 && dropout <= 1)) fail("{}: expected a dropout from 0 to 1, got {}", layer, dropout);
  return *this;
}

AnyTensor Heads::attend(Call call) const {
  const int rank = call.inputs[0].rank();
  for (const AnyTensor& input : call.inputs) {
    if (input.defined() && (input.rank() != rank || rank < 2 || rank > 3)) {
      fail("{}: expected sequences that are all {} or all [L, E], got {}", layer,
           batch_first ? "[N, L, E]" : "[L, N, E]", input.shape());
    }
  }
  const bool is_time_first = rank == 3 && !batch_first;
  const std::int64_t features = embed_dim / heads;
  const auto into_heads = [&](AnyTensor x) {
    if (rank == 2) x = unsqueeze(std::move(x), 0);
    const Shape shape = x.shape();
    return permute(reshape(std::move(x), {shape[0], shape[1], shape[2] / features, features}),
                   is_time_first ? Axes{1, 2, 0, 3} : Axes{0, 2, 1, 3});
  };
  auto [query, key, value] = project(*this, call);
  for (AnyTensor* part : {&query, &key, &value}) *part = into_heads(std::move(*part));
  if (key.shape() != value.shape() || key.shape()[0] != query.shape()[0]) {
    fail("{}: expected one batch size, and as many keys as values, got {}, {} and {}", layer,
         call.inputs[0].shape(), call.inputs[1].shape(), call.inputs[2].shape());
  }

  AnyTensor result = attend_to_heads(*this, call, std::move(query), std::move(key), std::move(value));
  result = flatten(permute(std::move(result), is_time_first ? Axes{2, 0, 1, 3} : Axes{0, 2, 1, 3}), 2, 3);
  return rank == 2 ? squeeze(std::move(result), 0) : result;
}

}  // namespace kiln::detail
