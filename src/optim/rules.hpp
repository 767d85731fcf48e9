#pragma once

#include <functional>
#include <string_view>

#include "kiln/ops/any_tensor.hpp"
#include "kiln/optim/options.hpp"

// All that differs between the optimizers, apart from their formulas.
namespace kiln::detail {

struct Rule {
  std::string_view name;
  Composite update;
  /// The names of the update's moments, and then of its step.
  SmallVector<std::string_view, 4> state = {};
  /// What the moments start as.
  double initial = 0;

  AnyTensor initial_state(std::size_t index, const AnyTensor& parameter) const;
  TensorSpec state_spec(std::size_t index, const TensorSpec& parameter) const {
    return index + 1 == state.size() ? TensorSpec{{}, DType::i64}
                                     : TensorSpec{parameter.shape, compute_type(parameter.dtype)};
  }
};

/// Refuses options that make no sense.
Rule rule_of(const OptimizerOptions& options);

double& lr_of(OptimizerOptions& options);
double lr_of(const OptimizerOptions& options);

/// Replaces each option, as a number, by what `exchange(name, value)` returns.
void exchange_options(OptimizerOptions& options, const std::function<double(const char*, double)>& exchange);

}  // namespace kiln::detail
