#pragma once

#include <functional>

namespace kiln::detail::autodiff {

/// Implements `checkpoint`: calls `function`, and keeps a tape of its ops instead of their saved tensors.
void run_checkpointed(const std::function<void()>& function);

}  // namespace kiln::detail::autodiff
