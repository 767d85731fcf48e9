#include "peer.hpp"

#include <fmt/format.h>

#include <sstream>
#include <stdexcept>

#include "shell.hpp"

namespace bench {

std::vector<PeerTime> run_peer(const std::string& command, std::string_view device, std::string_view name,
                               std::int64_t size) {
  std::istringstream output(output_of(fmt::format("{} {} {} {}", command, shell_word(device), name, size)));
  std::vector<PeerTime> times;
  for (std::string line; std::getline(output, line);) {
    std::istringstream fields(line);
    PeerTime& time = times.emplace_back();
    if (!std::getline(fields >> time.seconds >> std::ws, time.variant)) {
      throw std::runtime_error("expected seconds and a variant from the peer, got '" + line + "'");
    }
  }
  return times;
}

}  // namespace bench
