#pragma once

#include <cstdint>
#include <optional>

#include "kiln/tensor/saved_state.hpp"

namespace kiln::detail {

/// The inputs of `ops::Random`.
struct RandomWords {
  AnyTensor seed;
  AnyTensor offset;
};

/// Advances the stream of the executor's device by `count` words, and returns where those start.
RandomWords take_random_words(Executor& executor, std::int64_t count);

/// A stream on the host, for work whose numbers must not depend on what other threads draw.
struct PrivateStream {
  std::int64_t seed = 0;
  std::int64_t offset = 0;
};

/// If set, this thread draws from it on every device.
inline constinit thread_local std::optional<PrivateStream> private_stream;

/// The next of the seeds that `manual_seed` determines, for a generator with a stream of its own. It advances
/// no device's stream.
std::uint64_t derive_seed();

/// The streams of all devices. After a load, one that the state does not name goes on from the furthest that
/// it does, so that a run repeats no numbers when it moves to another device.
Resumable& random_streams();

}  // namespace kiln::detail
