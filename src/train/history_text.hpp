#pragma once

#include <string>
#include <vector>

#include "kiln/train/history.hpp"

namespace kiln::detail {

std::string csv_text(const History& history);
std::string svg_text(const History& history, const std::vector<std::string>& names);

/// Returns the text with U+FFFD in place of invalid UTF-8.
std::string as_utf8(const std::string& text);

}  // namespace kiln::detail
