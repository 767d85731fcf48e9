#pragma once

#include <iosfwd>

namespace kiln::fusion {

/// Prints each plan and each generated kernel to `stream` once, when it next runs. The stream must stay alive
/// until null turns the log off. With `KILN_FUSION_LOG=1` the log starts on standard error.
void set_log(std::ostream* stream);

/// Runs each fused group unfused as well, and fails its results with an `Error` that names the first element
/// that differs by more than rounding. This is slow. `KILN_FUSION_VERIFY=1` turns it on at startup.
void set_verify(bool enabled);

}  // namespace kiln::fusion
