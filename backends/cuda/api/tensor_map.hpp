#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "cuda/api/libraries.hpp"

namespace kiln::detail::cuda {

/// A TMA tensor map of half-precision elements, whose box is a swizzled block of 64 by 64 on the two
/// innermost axes. The sizes go from the innermost axis out. The strides count elements and leave that axis
/// out, which is contiguous. The address and the strides must be multiples of 16 bytes, and the context must
/// be current.
CUtensorMap block_tensor_map(std::byte* data, std::span<const std::int64_t> sizes,
                             std::span<const std::int64_t> strides);

}  // namespace kiln::detail::cuda
