#pragma once

#include <cstdint>

namespace kiln::detail::runtime {

/// The numbers of the first and the last device-side check that an array depends on. Zeros for none.
struct CheckRange {
  std::int64_t first = 0;
  std::int64_t last = 0;
};

}  // namespace kiln::detail::runtime
