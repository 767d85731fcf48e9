#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "kiln/core/error.hpp"

namespace kiln::detail::runtime {

/// The name and version of each component of a backend on this machine, for display.
using Parts = std::vector<std::pair<std::string, std::string>>;

/// The result of `version()`, or the error that it threw.
inline std::string version_or_reason(const std::function<std::string()>& version) {
  try {
    return version();
  } catch (const Error& error) {
    return std::string("missing: ") + error.what();
  }
}

}  // namespace kiln::detail::runtime

// Each backend defines its own `parts`, which must not start a device.
namespace kiln::detail {
namespace cpu {
runtime::Parts parts();
}
namespace cuda {
runtime::Parts parts();
}
namespace vulkan {
runtime::Parts parts();
}
}  // namespace kiln::detail
