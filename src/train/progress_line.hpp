#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace kiln::detail {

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

/// The line in at most `width` columns. To fit, it drops the bar, then the count, and then cuts the end off.
std::string fitted_line(const Progress& progress, std::size_t width);

}  // namespace kiln::detail
