#pragma once

#include <functional>

namespace kiln::detail::autodiff {

/// Calls `first`, and drops what the ops in it have saved. When backward needs that, it calls `again`, which
/// must do the same. This is the compiled body of `checkpoint`.
void run_checkpointed(const std::function<void()>& first, std::function<void()> again);

}  // namespace kiln::detail::autodiff
