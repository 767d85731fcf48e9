#pragma once

#include "runtime/engine.hpp"

// How fast a device is at its best, under the present settings. Each is 0 if there is no memory to find out.
namespace kiln::detail::runtime {

/// The bytes that a copy too large for the caches reads and writes in a second.
double copy_ceiling(Engine& engine);

/// The operations that a large matrix product does in a second.
double product_ceiling(Engine& engine, DType dtype);

}  // namespace kiln::detail::runtime
