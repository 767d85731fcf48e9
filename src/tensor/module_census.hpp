#pragma once

#include <atomic>
#include <cstdint>

namespace kiln::detail {

/// How many modules, parameters, buffers and modes exist. It tells `capture` that a layer may have been
/// added.
inline constinit std::atomic<std::int64_t> living_module_parts{0};

}  // namespace kiln::detail
