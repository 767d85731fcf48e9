#pragma once

#include <string>
#include <utility>
#include <vector>

#include "kiln/ops/composite/fwd.hpp"

namespace kiln::ops {

/// (query [B, H, T, N], key [B, H, T, N], value [B, H, T, D], optional decay g [H] of the compute type) ->
/// [B, H, T, D], whose row t is the sum over the steps s before it of `g^|t - s| * dot(query[t], key[s]) *
/// value[s]`. All its gradients are this op again.
struct Recurrence {
  bool has_decay = false;
  /// Whether the sum is over the steps after t.
  bool is_reverse = false;
  /// The order of the derivative of `g^|t - s|` with respect to g; 0 for the power itself.
  int order = 0;
  /// The maximum chunk length in the definition, or 0 to let the device choose.
  std::int64_t chunk = 0;

  int input_count() const { return has_decay ? 4 : 3; }

  std::string_view name() const { return "linear_recurrence"; }
  detail::ResultSpecs results(detail::Specs inputs) const;
  detail::AnyTensors define(detail::AnyTensors& inputs) const;
  double multiply_adds(detail::Specs inputs) const;

  static constexpr TunedOp tuned_op = TunedOp::linear_recurrence;
  std::string tuning_key() const;
  std::vector<std::pair<std::string, Recurrence>> variants(detail::Specs inputs) const;

  friend bool operator==(const Recurrence&, const Recurrence&) = default;
};

}  // namespace kiln::ops
