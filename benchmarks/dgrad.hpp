#pragma once

#include <optional>
#include <string>

namespace bench {

/// Times the data gradients of ten strided convolutions on the default device, and prints a table for each
/// precision. `peer` is as for `run_peer`.
void run_dgrad(const std::optional<std::string>& peer);

}  // namespace bench
