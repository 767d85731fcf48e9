#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace bench {

/// The time of one of the peer's ways to run a case, such as eager or compiled.
struct PeerTime {
  std::string variant;
  double seconds = 0;
};

/// Runs the shell command `command DEVICE CASE SIZE`, which prints a line `SECONDS VARIANT` for each variant.
std::vector<PeerTime> run_peer(const std::string& command, std::string_view device, std::string_view name,
                               std::int64_t size);

}  // namespace bench
