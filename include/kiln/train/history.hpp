#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace kiln {

/// What was measured after some steps, such as "loss" and "val_loss".
struct Record {
  std::int64_t step = 0;
  std::map<std::string, double> values = {};
};

using History = std::vector<Record>;

/// A row for each record, and a column for the step and for each name. A name that a spreadsheet would take
/// for a formula gets an apostrophe before it.
void save_csv(const std::filesystem::path& path, const History& history);

/// An SVG chart of the named values over the steps. What is absent or not finite is left out.
void save_svg(const std::filesystem::path& path, const History& history,
              const std::vector<std::string>& names = {"loss", "val_loss"});

}  // namespace kiln
