#pragma once

#include <functional>
#include <string>

#include "kiln/ir/builder.hpp"

// For the functions that Kiln itself writes in the kernel language.
namespace kiln::detail::kernel {

/// The kernel that `write` makes, which is called once for each `name`. The names must be few.
kiln::ir::Program library_kernel(const std::string& name,
                                 const std::function<void(kiln::ir::Builder&)>& write,
                                 const kiln::ir::KernelOptions& options = {});

}  // namespace kiln::detail::kernel
