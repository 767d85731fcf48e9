#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cases.hpp"
#include "peer.hpp"

namespace bench {

struct Result {
  std::int64_t size = 0;
  double seconds = 0;
  std::vector<PeerTime> peer;
};

/// With a unit and at least three significant digits.
std::string duration(double seconds);

/// Prints the head of a Markdown table.
void print_head(bool with_peer);

/// Prints a row for each of the peer's variants. `copy_rate` is in bytes a second.
void print_rows(const Case& which, const Result& result, std::optional<double> copy_rate, bool with_peer);

}  // namespace bench
