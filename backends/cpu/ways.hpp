#pragma once

#include <span>
#include <string_view>

#include "cpu/tuned_call.hpp"

namespace kiln::detail::cpu {

/// A candidate for the tuner that costs nothing to list.
struct Way {
  std::string_view name;
  void (*run)(const TunedCall& call, const runtime::Array& result);
  bool is_promising = true;
};

/// Runs the tuner's choice of `ways`, whose first is the most promising. Returns false to have the call run
/// the general way.
bool run_best(const TunedCall& call, const runtime::Array& result, std::span<const Way> ways);

}  // namespace kiln::detail::cpu
