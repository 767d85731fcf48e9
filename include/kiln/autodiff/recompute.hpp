#pragma once

#include <functional>

namespace kiln::detail::autodiff {

/// Calls `function`, and keeps a list of its ops in place of what they saved. This is the compiled body of
/// `checkpoint`.
void run_checkpointed(const std::function<void()>& function);

}  // namespace kiln::detail::autodiff
