#include <cmath>

#include "io/onnx/ops/common.hpp"
#include "kiln/tensor/attention.hpp"

namespace kiln::detail::onnx {
namespace {

/// [N, L, heads * size] becomes [N, heads, L, size]. An input with four axes has that form already.
AnyTensor split_heads(const Call& call, AnyTensor x, std::string_view heads) {
  if (x.rank() == 4) return x;
  if (x.rank() != 3) fail("expected an input with three or four axes, got {}", x.shape());
  return transpose(unflatten(std::move(x), 2, {call.integer(heads), -1}), 1, 2);
}

AnyTensor join_heads(const Call& call, AnyTensor y) {
  return call.shape(0).rank() == 4 ? y : flatten(transpose(std::move(y), 1, 2), 2, 3);
}

AnyTensor after(AnyTensor past, AnyTensor x) {
  if (!past.defined()) return x;
  AnyTensors parts{like(x, std::move(past)), x};
  return cat(parts, 2);
}

/// Hides the keys that are not `allowed`, from a bool or an additive mask or from none.
AnyTensor restricted(AnyTensor mask, AnyTensor allowed) {
  if (!mask.defined()) return allowed;
  return mask.dtype() == DType::boolean ? both(std::move(mask), std::move(allowed))
                                        : where(std::move(allowed), std::move(mask), -infinity);
}

/// The mask with the lengths and the windows in it, and with causality if `adds_causality`.
AnyTensor mask_of(const Call& call, std::int64_t queries, std::int64_t keys, bool adds_causality) {
  AnyTensor mask = call.optional(3);
  if (mask.defined()) {
    const bool is_bool = mask.dtype() == DType::boolean;
    mask = at_least_1d(is_bool || is_floating(mask.dtype()) ? mask : cast(mask, DType::f32));
    mask = pad_axis(mask, mask.rank() - 1, 0, keys - mask.shape()[-1], {.value = is_bool ? 0 : -infinity});
  }
  const std::int64_t left = call.integer("left_window_size", -1);
  const std::int64_t right = adds_causality ? 0 : call.integer("right_window_size", -1);
  if (!call.has(6) && left < 0 && right < 0) return mask;
  const AnyTensor key = iota(call.executor(), keys);
  AnyTensor query = unsqueeze(iota(call.executor(), queries), 1) + (call.has(4) ? call.shape(4)[2] : 0);
  if (call.has(6)) {
    const AnyTensor lengths = reshape(call[6], line_shape(4, 0, call.shape(6).numel()));
    mask = restricted(std::move(mask), map(Fn::lt, key, lengths));
    if (!call.has(4)) query = query + (lengths - queries);
  }
  if (left >= 0) mask = restricted(std::move(mask), map(Fn::le, query - key, left));
  if (right >= 0) mask = restricted(std::move(mask), map(Fn::le, key - query, right));
  return mask;
}

/// Each head of x, once for each of the `heads` that share it.
AnyTensor shared_by(const AnyTensor& x, int axis, std::int64_t heads) {
  const std::int64_t own = x.shape()[axis];
  if (own == 0 || heads % own != 0) fail("cannot divide {} heads among {}", heads, own);
  return own == heads ? x : repeat_interleave(x, heads / own, axis, {});
}

/// The result and the scores at the stage that the node asks for, which the big op never has.
std::pair<AnyTensor, AnyTensor> attend_in_stages(const Call& call, const AnyTensor& query,
                                                 const AnyTensor& key, const AnyTensor& value,
                                                 const AnyTensor& mask, double scale) {
  const std::int64_t heads = query.shape()[1];
  const double cap = call.real("softcap", 0);
  AnyTensors stages{widen(matmul(query, transpose(shared_by(key, 1, heads), -2, -1))) * scale};
  stages.push_back(cap > 0 ? tanh(stages[0] / cap) * cap : stages[0]);
  stages.push_back(!mask.defined()                  ? stages[1]
                   : mask.dtype() == DType::boolean ? where(mask, stages[1], -infinity)
                                                    : stages[1] + mask);
  const AnyTensor is_hidden = all(equal(stages[2], -infinity), -1, true);
  stages.push_back(where(is_hidden, 0, softmax(where(is_hidden, 0, stages[2]), -1, false)));
  const std::int64_t stage = call.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage > 3) fail("expected a qk_matmul_output_mode from 0 to 3, got {}", stage);
  return {like(query, matmul(like(value, stages[3]), shared_by(value, 1, heads))),
          like(query, stages[stage])};
}

Results attend(Call& call) {
  AnyTensor query = split_heads(call, call[0], "q_num_heads");
  const AnyTensor present_key = after(call.optional(4), split_heads(call, call[1], "kv_num_heads"));
  const AnyTensor present_value = after(call.optional(5), split_heads(call, call[2], "kv_num_heads"));
  AnyTensor key = present_key;
  AnyTensor value = present_value;
  cast_alike(query, key, value);
  const double scale = call.real("scale", 1 / std::sqrt(static_cast<double>(query.shape()[3])));
  const bool is_whole = call.real("softcap", 0) <= 0 && !call.wants(3);
  const bool is_causal = call.flag("is_causal");
  const bool masks_causality = is_causal && (!is_whole || call.has(6));
  const AnyTensor mask = mask_of(call, query.shape()[2], key.shape()[2], masks_causality);
  if (is_whole) {
    const AttentionArguments arguments{mask,  0,    is_causal && !masks_causality,
                                       scale, true, call.has(4) ? call.shape(4)[2] : 0};
    return {join_heads(call, attention(query, key, value, arguments)), present_key, present_value};
  }
  const auto [y, scores] = attend_in_stages(call, query, key, value, mask, scale);
  return {join_heads(call, y), present_key, present_value, scores};
}

/// ONNX Runtime's mask is a length for each sample, or ones for the keys or the pairs that take part.
AnyTensor packed_mask(const Call& call, std::int64_t keys) {
  const AnyTensor given = call[3];
  if (given.rank() > 3 || given.shape()[0] != call.shape(0)[0])
    fail("Kiln lacks masks of shape {}", given.shape());
  const AnyTensor is_visible = given.rank() == 1
                                   ? map(Fn::lt, iota(call.executor(), keys), unsqueeze(given, 1))
                                   : map(Fn::ne, given, 0);
  return where(reshape(is_visible, {given.shape()[0], 1, -1, keys}), 0.0,
               call.real("mask_filter_value", -10000));
}

/// ONNX Runtime's self-attention, with the three projections in one weight.
Results project_and_attend(Call& call) {
  if (call.flag("do_rotary") || call.flag("past_present_share_buffer"))
    fail("Kiln lacks do_rotary and past_present_share_buffer");
  AnyTensor x = call[0];
  AnyTensor weight = call[1];
  AnyTensor bias = call.optional(2);
  cast_alike(x, weight, bias);
  const Integers sizes = each_of(call, "qkv_hidden_sizes", 3, weight.shape()[1] / 3);
  AnyTensors parts = split(linear(x, transpose(weight, 0, 1), bias), sizes, -1);
  for (AnyTensor& part : parts) part = split_heads(call, part, "num_heads");
  for (const int i : {1, 2})
    parts[i] = after(call.has(4) ? select(call[4], 0, i - 1) : AnyTensor(), parts[i]);
  const std::int64_t keys = parts[1].shape()[2];
  AnyTensor mask = call.has(3) ? packed_mask(call, keys) : AnyTensor();
  if (call.has(5)) mask = mask.defined() ? mask + call[5] : call[5];
  const std::optional<double> scale =
      call.real("scale", 0) != 0 ? std::optional(call.real("scale", 0)) : std::nullopt;
  const AnyTensor y = attention(parts[0], parts[1], parts[2],
                                {mask, 0, call.flag("unidirectional"), scale, false, keys - x.shape()[1]});
  return {join_heads(call, y), call.wants(1) ? stack(std::span(parts).subspan(1), 0) : Value()};
}

Results rotate(Call& call) {
  const AnyTensor x = split_heads(call, call[0], "num_heads");
  const std::int64_t size = x.shape()[3];
  const std::int64_t rotated =
      call.integer("rotary_embedding_dim", 0) > 0 ? call.integer("rotary_embedding_dim") : size;
  const auto table = [&](int input) {
    return unsqueeze(
        slice(call.has(3) ? embedding(call[3], call[input], {}) : call[input], -1, 0, rotated / 2, 1), 1);
  };
  const AnyTensor cosines = table(1);
  const AnyTensor sines = table(2);
  const int pair_axis = call.flag("interleaved") ? 4 : 3;
  const AnyTensor pairs =
      unflatten(widen(narrow(x, 3, 0, rotated)), 3, insert_axis(rotated / 2, pair_axis - 3, 2));
  const AnyTensor first = select(pairs, pair_axis, 0);
  const AnyTensor second = select(pairs, pair_axis, 1);
  AnyTensors turned{first * cosines - second * sines, first * sines + second * cosines};
  AnyTensors parts{like(x, flatten(stack(turned, pair_axis), 3, 4)), narrow(x, 3, rotated, size - rotated)};
  return join_heads(call, rotated == size ? parts[0] : cat(parts, 3));
}

/// One step at a time, on states [N, heads, key size, value size].
Results attend_linearly(Call& call) {
  const std::string_view rule = call.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const std::int64_t key_heads = call.integer("kv_num_heads");
  const std::int64_t state_heads =
      call.integer("v_num_heads", 0) > 0 ? call.integer("v_num_heads") : key_heads;
  const std::int64_t heads = std::max(call.integer("q_num_heads"), state_heads);
  const auto by_head = [&](int input, std::int64_t count) {
    if (count < 1 || call.shape(input).rank() != 3)
      fail("cannot split {} into {} heads", call.shape(input), count);
    return unflatten(widen(call[input]), 2, {count, call.shape(input)[2] / count});
  };
  const AnyTensor queries = shared_by(by_head(0, call.integer("q_num_heads")), 2, heads);
  const AnyTensor keys = shared_by(by_head(1, key_heads), 2, state_heads);
  const AnyTensor values = by_head(2, state_heads);
  const AnyTensor decays = rule.starts_with("gated") ? exp(by_head(4, state_heads)) : AnyTensor();
  const Shape of_state{keys.shape()[0], state_heads, keys.shape()[3], values.shape()[3]};
  AnyTensor state = call.has(3) ? widen(call[3]) : full(call.executor(), {of_state, keys.dtype()}, 0);
  AnyTensors outputs{full(call.executor(), {{of_state[0], 0, heads, of_state[3]}, keys.dtype()}, 0)};
  AnyTensors states{full(call.executor(), {insert_axis(of_state, 1, 0), keys.dtype()}, 0)};
  for (std::int64_t step = 0; step < keys.shape()[1]; ++step) {
    const auto column = [&](const AnyTensor& x) { return unsqueeze(select(x, 1, step), -1); };
    if (decays.defined()) state = state * column(decays);
    AnyTensor update = select(values, 1, step);
    if (rule.ends_with("delta")) update = (update - sum(state * column(keys), 2)) * column(call[5]);
    state = state + column(keys) * unsqueeze(update, 2);
    outputs.push_back(unsqueeze(sum(shared_by(state, 1, heads) * column(queries), 2), 1));
    if (call.wants(2)) states.push_back(unsqueeze(state, 1));
  }
  const double scale =
      call.real("scale", 0) != 0 ? call.real("scale", 0) : 1 / std::sqrt(static_cast<double>(of_state[2]));
  const DType state_dtype = call.dtype(call.has(3) ? 3 : 0);
  return {cast(flatten(cat(outputs, 1), 2, 3) * scale, call.dtype(0)), cast(state, state_dtype),
          cast(cat(states, 1), state_dtype)};
}

constexpr Operator table[] = {
    {"Attention", attend},
    {"RotaryEmbedding", rotate, pure, 0, at(1, 2)},
    {"LinearAttention", attend_linearly},
    {"com.microsoft.Attention", project_and_attend},
};

}  // namespace

std::span<const Operator> attention_ops() { return table; }

}  // namespace kiln::detail::onnx
