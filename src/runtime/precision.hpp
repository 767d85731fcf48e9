#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "kiln/runtime/tuning.hpp"

namespace kiln::detail::runtime {

inline constexpr std::size_t tuned_op_count = 5;

/// The arguments of `force_candidate`, by `TunedOp`.
using ForcedCandidates = std::array<std::string, tuned_op_count>;

/// The settings that change an op's result.
struct Precision {
  bool allows_tf32 = false;
  bool is_deterministic = false;
  /// Null if none is forced. Equal ones have one address, and live for good.
  const ForcedCandidates* forced_candidates = nullptr;

  /// Empty if none is.
  std::string_view forced(TunedOp op) const {
    return forced_candidates != nullptr ? (*forced_candidates)[static_cast<std::size_t>(op)]
                                        : std::string_view();
  }

  /// Those that this thread's ops run under.
  static Precision current();
  friend bool operator==(const Precision&, const Precision&) = default;
};

/// While a queue runs: the settings under which its ops were called, which hide the present ones.
inline constinit thread_local std::optional<Precision> queued_precision;

}  // namespace kiln::detail::runtime
