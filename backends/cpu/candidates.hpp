#pragma once

#include <span>
#include <string_view>

#include "cpu/tuned_call.hpp"

namespace kiln::detail::cpu {

/// A candidate for the tuner that costs nothing to list.
struct CpuCandidate {
  std::string_view name;
  void (*run)(const TunedCall& call, const runtime::Array& result);
  bool is_promising = true;
};

/// Runs the tuner's choice of `candidates`, the first being the default. False requests the generic fallback.
bool run_best(const TunedCall& call, const runtime::Array& result, std::span<const CpuCandidate> candidates);

}  // namespace kiln::detail::cpu
