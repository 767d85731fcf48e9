#pragma once

#include "core/scoped_value.hpp"

namespace kiln::detail::runtime {

class GraphBuild;
class Trace;

/// Thread-local scopes that change how the engine runs ops. A fusion queue saves them with its ops, and
/// restores them while it runs those ops, on whichever thread.
struct Modes {
  /// New buffers come from the pool's persistent region.
  bool persistent = false;
  /// If set, ops are also appended to this trace.
  Trace* trace = nullptr;
  /// If set, launches are recorded into this command graph instead of running.
  GraphBuild* graph = nullptr;

  friend bool operator==(const Modes&, const Modes&) = default;
};

inline constinit thread_local Modes thread_modes;

/// Overrides this thread's modes for a scope.
class ScopedModes : ScopedValue<Modes> {
 public:
  [[nodiscard]] explicit ScopedModes(const Modes& modes) : ScopedValue(thread_modes, modes) {}
};

/// An op sets this if it waits for the device or computes on the host, which no command graph can hold.
inline constinit thread_local bool has_used_host = false;

}  // namespace kiln::detail::runtime
