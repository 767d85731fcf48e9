#pragma once

#include <memory>
#include <optional>

#include "cuda/api/libraries.hpp"
#include "runtime/driver.hpp"

namespace kiln::detail::cuda {

class PrimaryContext;

/// A driver for one of `Cuda::devices()`, on the application's stream or on one of its own.
std::unique_ptr<Driver> make_driver(int index, std::optional<CUstream> adopted = {});

/// The main stream of a driver from `make_driver`.
CUstream stream_of(const Driver& driver);

/// Returns null unless the driver comes from `make_driver`.
const PrimaryContext* context_of(const Driver& driver);

/// Returns null if the completion does not come from a CUDA driver.
CUevent event_of(const runtime::Completion* completion);

}  // namespace kiln::detail::cuda
