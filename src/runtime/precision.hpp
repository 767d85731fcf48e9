#pragma once

#include <optional>

namespace kiln::detail::runtime {

/// The settings that change an op's result.
struct Precision {
  bool allows_tf32 = false;
  bool is_deterministic = false;

  /// Those that this thread's ops run under.
  static Precision current();
  friend bool operator==(const Precision&, const Precision&) = default;
};

/// While a queue runs: the settings under which its ops were called, which hide the present ones.
inline constinit thread_local std::optional<Precision> queued_precision;

}  // namespace kiln::detail::runtime
