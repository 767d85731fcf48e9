#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace kiln::detail {

/// What one line of a `ProgressBar` shows.
struct Progress {
  std::string label;
  std::string unit;
  std::int64_t done = 0;
  std::int64_t total = 0;
  double elapsed_seconds = 0;
  std::vector<std::pair<std::string, double>> fields;
};

/// The line for a log: no bar, and no limit to its length.
std::string plain_line(const Progress& progress);

/// The line in at most `width` columns. Where room is short the bar goes first, then the count, then the end.
std::string fitted_line(const Progress& progress, std::size_t width);

}  // namespace kiln::detail
