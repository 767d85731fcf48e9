#pragma once

#include <cstddef>
#include <memory>

#include "runtime/driver.hpp"

namespace kiln::detail::cpu {

/// A driver for the host. It is an `Error` if the processor can run none of the kernels that were built.
std::unique_ptr<Driver> make_driver();

/// An upload or a download, which on the host are the same copy.
void transfer(const std::byte* source, std::byte* target, std::size_t bytes);

}  // namespace kiln::detail::cpu
