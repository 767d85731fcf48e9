#pragma once

#include <type_traits>
#include <utility>

#include "kiln/tensor/tensor.hpp"

namespace kiln {

template <class B = Default>
struct RecurrenceResult {
  /// [B, H, T, D].
  Tensor<B> output;
  /// [B, H, N, D], after the last step. It is f32 for half-precision inputs, so that it can be carried far.
  Tensor<B> state;
};

namespace detail {

/// Returns the output and the last state. Casts query, key and value down under `Autocast`.
AnyTensors linear_recurrence(AnyTensor query, AnyTensor key, AnyTensor value, AnyTensor state,
                             AnyTensor decay);

}  // namespace detail

/// For each step t, `output[t] = query[t]^T S` and then `S = decay * (S + key[t] value[t]^T)`.
///
/// The query and the key are [B, H, T, N], and the value [B, 1 or H, T, D]. The first state S is [B, H, N,
/// D], zeros by default, and the decay [H], ones by default. Both results are differentiable in all five.
/// Time and memory are linear in T.
template <class B>
RecurrenceResult<B> linear_recurrence(Tensor<B> query, Tensor<B> key, Tensor<B> value,
                                      std::type_identity_t<Tensor<B>> state = {},
                                      std::type_identity_t<Tensor<B>> decay = {}) {
  using detail::erase;
  detail::AnyTensors results =
      detail::linear_recurrence(erase(std::move(query)), erase(std::move(key)), erase(std::move(value)),
                                erase(std::move(state)), erase(std::move(decay)));
  return {detail::typed<B>(std::move(results[0])), detail::typed<B>(std::move(results[1]))};
}

}  // namespace kiln
