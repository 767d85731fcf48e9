#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "kiln/runtime/tuning.hpp"

namespace kiln::detail::runtime {

inline constexpr std::size_t tuned_op_count = 6;

/// The arguments of `force_candidate`, by `TunedOp`.
using ForcedCandidates = std::array<std::string, tuned_op_count>;

/// The settings that change an op's result.
struct Precision {
  bool allows_tf32 = false;
  bool is_deterministic = false;
  /// Null if no candidate is forced. The lists are interned and never freed, so they compare by address.
  const ForcedCandidates* forced_candidates = nullptr;

  /// The candidate forced for `op`, or an empty string.
  std::string_view forced(TunedOp op) const {
    return forced_candidates != nullptr ? (*forced_candidates)[static_cast<std::size_t>(op)]
                                        : std::string_view();
  }

  /// The settings that apply to this thread's ops.
  static Precision current();
  friend bool operator==(const Precision&, const Precision&) = default;
};

/// While a queue runs, the settings under which its ops were called. They override the global ones.
inline constinit thread_local std::optional<Precision> queued_precision;

}  // namespace kiln::detail::runtime
