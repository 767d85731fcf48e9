#pragma once

#include <cstdint>

namespace bench {

/// The seconds of causal attention, forward and backward, in the dtype of models: 12 heads of 64 features,
/// for 16 samples on a GPU and one on the CPU.
double attention(std::int64_t length);

}  // namespace bench
