#pragma once

#include <optional>

#include "kiln/core/dtype.hpp"

namespace kiln::detail {

inline constinit thread_local std::optional<DType> autocast_mode;

}  // namespace kiln::detail
