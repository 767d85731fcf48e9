#pragma once

#include "core/scoped_value.hpp"

namespace kiln::detail::runtime {

class GraphBuild;
class Trace;

/// The scopes of a thread that change how the engine runs its ops. A queue notes them with its ops and puts
/// them back in force while it runs those, whenever and on whichever thread that is.
struct Modes {
  /// New buffers come from the pool's persistent region.
  bool persistent = false;
  /// Ops are also appended to this.
  Trace* trace = nullptr;
  /// Launches go into a command graph and do not run.
  GraphBuild* graph = nullptr;

  friend bool operator==(const Modes&, const Modes&) = default;
};

inline constinit thread_local Modes thread_modes;

/// Gives this thread other modes while it lives.
class ScopedModes : ScopedValue<Modes> {
 public:
  [[nodiscard]] explicit ScopedModes(const Modes& modes) : ScopedValue(thread_modes, modes) {}
};

}  // namespace kiln::detail::runtime
