#pragma once

#include <span>

#include "kiln/runtime/profile.hpp"
#include "runtime/array.hpp"

namespace kiln::detail::runtime {

/// All of a profile's entry that is known before the call runs.
Profile::Kernel cost_of(const ops::Call& call, std::span<const ArrayRef> inputs);

}  // namespace kiln::detail::runtime
