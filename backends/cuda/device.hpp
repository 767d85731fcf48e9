#pragma once

#include <memory>
#include <optional>

#include "cuda/libraries.hpp"
#include "runtime/driver.hpp"

namespace kiln::detail::cuda {

/// A driver for one of `Cuda::devices()`, on the application's stream or on one of its own.
std::unique_ptr<runtime::Driver> make_driver(int index, std::optional<CUstream> adopted = {});

/// The main stream of a driver from `make_driver`.
CUstream stream_of(const runtime::Driver& driver);

/// Null if the completion is not one of such a driver.
CUevent event_of(const runtime::Completion* completion);

}  // namespace kiln::detail::cuda
