#pragma once

#include <memory>

#include "runtime/driver.hpp"

namespace kiln::detail::cuda {

/// A driver with a stream of its own on one of `Cuda::devices()`.
std::unique_ptr<runtime::Driver> make_driver(int index);

}  // namespace kiln::detail::cuda
