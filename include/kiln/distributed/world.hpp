#pragma once

#include <cstdint>
#include <memory>

#include "kiln/data/loader.hpp"

namespace kiln {
namespace detail::distributed {
class Group;
struct WorldAccess;
}  // namespace detail::distributed

namespace distributed {

/// What a rank has exchanged so far.
struct Traffic {
  /// The number of collectives on tensors, counting each gradient bucket as one, and this rank's input bytes.
  std::int64_t collectives = 0;
  std::int64_t bytes = 0;
  /// The time spent waiting for the other ranks.
  double seconds_waited = 0;
  /// The part of `bytes` that NCCL moved from device to device. The rest went through the host.
  std::int64_t nccl_bytes = 0;
};

/// The processes that train together. Copies share one world, which lives while a copy, a marked tensor or a
/// recording uses it. All ranks must make the same calls on it in the same order, from one thread at a time.
class World {
 public:
  /// A world of this process alone. See `init` for a larger one.
  World();
  /// There is no move, so that no `World` is ever empty.
  World(const World& other) = default;
  World& operator=(const World& other) = default;
  ~World() = default;

  int rank() const;
  int size() const;
  /// The rank and the size among the ranks on this machine.
  int local_rank() const;
  int local_size() const;

  /// This rank's part of each batch, for `DataLoaderOptions`. Loaders that shuffle without a seed adopt rank
  /// 0's seed at their first batch.
  Shard shard() const;

  Traffic traffic() const;

 private:
  friend struct detail::distributed::WorldAccess;

  explicit World(std::shared_ptr<detail::distributed::Group> group);

  std::shared_ptr<detail::distributed::Group> group_;
};

}  // namespace distributed
}  // namespace kiln
