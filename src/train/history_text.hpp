#pragma once

#include <string>
#include <vector>

#include "kiln/train/history.hpp"

namespace kiln::detail {

/// What `save_csv` and `save_svg` write.
std::string csv_text(const History& history);
std::string svg_text(const History& history, const std::vector<std::string>& names);

/// With U+FFFD for whatever is not UTF-8.
std::string as_utf8(const std::string& text);

}  // namespace kiln::detail
