#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "kiln/core/error.hpp"

namespace kiln::detail::runtime {

/// What a backend is made of on this machine, for people to read: each part's name and version.
using Parts = std::vector<std::pair<std::string, std::string>>;

/// The version, or why there is none.
inline std::string version_or_reason(const std::function<std::string()>& version) {
  try {
    return version();
  } catch (const Error& error) {
    return std::string("missing: ") + error.what();
  }
}

}  // namespace kiln::detail::runtime

// Each is defined by its backend. None starts a device.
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
