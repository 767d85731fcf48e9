#pragma once

#include <cmath>
#include <span>
#include <string_view>

#include "core/fail.hpp"
#include "kiln/optim/rule.hpp"
#include "kiln/tensor/cell.hpp"

// A parameter's state is its rule's moments followed by a step count, or nothing if there are no moments.
namespace kiln::detail {

inline std::size_t state_count(const optim::Description& about) {
  return about.moments().empty() ? 0 : about.moments().size() + 1;
}
std::string_view state_name(const optim::Description& about, std::size_t index);
TensorSpec state_spec(const optim::Description& about, std::size_t index, const TensorSpec& parameter);
AnyTensor initial_state(const optim::Description& about, std::size_t index, const AnyTensor& parameter);

/// Updates a parameter and its state by the rule. `is_usable` is undefined, or a flag on the device that
/// discards the update where it is false.
void apply_rule(const AnyRule& rule, const optim::Description& about, const AnyCell& parameter,
                std::span<const AnyCell> state, AnyTensor gradient, const AnyTensor& lr,
                const AnyTensor& is_usable);

inline void require_non_negative(std::string_view optimizer, std::string_view option, double value) {
  if (value < 0 || !std::isfinite(value))
    fail("{}: expected a finite {} of at least 0, got {}", optimizer, option, value);
}

}  // namespace kiln::detail
