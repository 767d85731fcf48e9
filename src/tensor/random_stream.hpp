#pragma once

#include <atomic>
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

/// Takes over this thread's calls of `take_random_words`. `vmap` so gives each sample numbers of its own.
class DrawPolicy {
 public:
  virtual ~DrawPolicy() = default;
  virtual RandomWords take(Executor& executor, std::int64_t count) = 0;
};

inline constinit thread_local DrawPolicy* draw_policy = nullptr;

/// A stream on the host, for work whose numbers must not depend on what other threads draw.
struct PrivateStream {
  std::int64_t seed = 0;
  std::int64_t offset = 0;
};

/// If set, this thread draws from this stream on every device.
inline constinit thread_local std::optional<PrivateStream> private_stream;

/// The next seed derived from `manual_seed`, for a separate generator. No device's stream advances.
std::uint64_t derive_seed();

/// The streams of all devices. After a load, a device that the state does not name continues from the largest
/// saved offset, so that a run repeats no numbers when it moves to another device.
Resumable& random_streams();

/// The rank of this process in data-parallel training. Ranks with one seed then drop different elements, and
/// still agree in all other draws, such as those that make or split their data.
inline constinit std::atomic<int> dropout_stream{0};

/// `take_random_words`, under a key that belongs to this rank.
RandomWords take_dropout_words(Executor& executor, std::int64_t count);

}  // namespace kiln::detail
