#pragma once

#include <cmath>
#include <string_view>

#include "core/fail.hpp"

namespace kiln::detail {

inline void require_non_negative(std::string_view optimizer, std::string_view option, double value) {
  if (value < 0 || !std::isfinite(value))
    fail("{}: expected a finite {} of at least 0, got {}", optimizer, option, value);
}

}  // namespace kiln::detail
