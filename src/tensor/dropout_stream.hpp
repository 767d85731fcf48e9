#pragma once

#include <atomic>
#include <cstdint>

#include "tensor/random_stream.hpp"

namespace kiln::detail {

/// The rank of this process in data-parallel training. Ranks with one seed then drop different elements, and
/// still agree in all other draws, such as those that make or split their data.
inline constinit std::atomic<int> dropout_stream{0};

/// `take_random_words`, under a key that belongs to this rank.
RandomWords take_dropout_words(Executor& executor, std::int64_t count);

}  // namespace kiln::detail
