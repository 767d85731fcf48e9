#pragma once

#include <cstdint>

// Users' kernels and their derived gradients. Each returns the seconds of one call.
namespace bench {

/// The backward pass of a SiLU on `size` floats: derived from the forward kernel, or written as a kernel of
/// its own.
double derived_backward(std::int64_t size);
double written_backward(std::int64_t size);

/// A training step of examples/splats on 256 by 256 pixels, not captured.
double splat_step(std::int64_t splats);

}  // namespace bench
