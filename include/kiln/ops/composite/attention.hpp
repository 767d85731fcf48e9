#pragma once

#include <optional>

#include "kiln/ops/composite/fwd.hpp"

namespace kiln::ops {

/// (query [N, H, L, E], key [N, G, S, E], value [N, G, S, V], the mask if there is one, and with dropout the
/// seed and offset of `Random`) -> (result [N, H, L, V], row maximum, log of the sum of shifted
/// exponentials). G divides H, and S is not 0. The mask has four axes that broadcast to the scores [N, H, L,
/// S], and is bool or of the compute type. The statistics are [N, H, L, 1], at least f32, and 0 for a query
/// that sees no key.
struct Attention {
  double scale = 1;
  /// If set, query `i` sees only the keys up to `i + diagonal`.
  std::optional<std::int64_t> diagonal = {};
  /// The dropout probability. A weight is dropped if its uniform f32 draw, in the scores' shape, is below it.
  double dropout = 0;
  bool has_mask = false;

  int input_count() const { return 3 + (has_mask ? 1 : 0) + (dropout > 0 ? 2 : 0); }
  double factor_of_kept() const { return dropout == 1 ? 0 : 1 / (1 - dropout); }

  std::string_view name() const { return "attention"; }
  detail::ResultSpecs results(detail::Specs inputs) const;
  detail::AnyTensors define(detail::AnyTensors& inputs) const;
  double multiply_adds(detail::Specs inputs) const;

  friend bool operator==(const Attention&, const Attention&) = default;
};

/// (`attention`'s inputs, its three results, gradient) -> the gradients of its query, key and value, or
/// that of its mask.
struct AttentionGrad {
  Attention attention;
  bool is_of_mask = false;

  std::string_view name() const { return "attention_grad"; }
  detail::ResultSpecs results(detail::Specs inputs) const;
  detail::AnyTensors define(detail::AnyTensors& inputs) const;
  double multiply_adds(detail::Specs inputs) const;

  friend bool operator==(const AttentionGrad&, const AttentionGrad&) = default;
};

/// (query [N, H, L, E], key [N, G, L, E], value [N, G, L, V], cached keys [N, G, C, E], cached values [N, G,
/// C, V], i64 lengths [N]) -> (result [N, H, L, V], the last three inputs with the key and the value
/// appended). Each query sees its sample's positions up to its own. No length may exceed C - L. It has no
/// gradient.
struct CachedAttention {
  double scale = 1;

  std::string_view name() const { return "cached_attention"; }
  detail::ResultSpecs results(detail::Specs inputs) const;
  detail::AnyTensors define(detail::AnyTensors& inputs) const;

  friend bool operator==(const CachedAttention&, const CachedAttention&) = default;
};

}  // namespace kiln::ops
