#pragma once

#include <cstddef>
#include <memory>

#include "cuda/api/context.hpp"
#include "runtime/fabric.hpp"

namespace kiln::detail::cuda {

/// Returns major * 10000 + minor * 100 + patch, or throws an `Error` that says why there is no NCCL.
std::size_t nccl_version();

/// Null if there is no NCCL. The first call opens the library.
std::unique_ptr<runtime::FabricPort> make_nccl_port(const PrimaryContext& context);

}  // namespace kiln::detail::cuda
