#pragma once

#include <memory>

#include "runtime/driver.hpp"

namespace kiln::detail::cpu {

/// A driver for the host. It is an `Error` if the processor can run none of the kernels that were built.
std::unique_ptr<runtime::Driver> make_driver();

}  // namespace kiln::detail::cpu
