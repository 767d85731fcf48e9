#pragma once

#include <functional>
#include <string_view>

#include "distributed/wire.hpp"

namespace kiln::detail::distributed {

/// Runs `work` on each rank. One whose work failed throws its own exception, and the others one that quotes
/// the first.
void fail_together(Wire& wire, std::string_view op, const std::function<void()>& work);

}  // namespace kiln::detail::distributed
