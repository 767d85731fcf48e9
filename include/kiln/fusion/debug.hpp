#pragma once

#include <iosfwd>

namespace kiln::fusion {

/// Prints each plan and each generated kernel to `stream`, once, when it next runs; null stops that. The
/// stream must live until then. Setting the environment variable `KILN_FUSION_LOG` to 1 starts with standard
/// error.
void set_log(std::ostream* stream);

/// Runs each fused group unfused as well, and fails its results with an `Error` that names the first element
/// that differs by more than rounding. It is slow. Setting `KILN_FUSION_VERIFY` to 1 starts with it on.
void set_verify(bool enabled);

}  // namespace kiln::fusion
