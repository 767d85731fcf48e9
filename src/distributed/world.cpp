#include "kiln/distributed/world.hpp"

#include <utility>

#include "core/fail.hpp"
#include "distributed/group.hpp"

namespace kiln::distributed {

using detail::distributed::Group;

World::World() : World(std::make_shared<Group>()) {}

World::World(std::shared_ptr<Group> group) : group_(std::move(group)) {}

int World::rank() const { return group_->wire.place().rank; }

int World::size() const { return group_->wire.place().size; }

int World::local_rank() const { return group_->wire.place().local_rank; }

int World::local_size() const { return group_->wire.place().local_size; }

Shard World::shard() const {
  const auto agree_on_seed = [weak = std::weak_ptr(group_)](std::uint64_t seed) {
    using detail::distributed::Collective;
    const std::shared_ptr<Group> group = weak.lock();
    if (!group) detail::fail("DataLoader: the world of its shard has ended; give it a seed");
    group->wire.agree("DataLoader", "the seed of a loader that has none");
    return group->wire.exchange_values<std::uint64_t>(
        "DataLoader", {Collective::Kind::broadcast, DType::i64, 1}, {&seed, 1})[0];
  };
  return {rank(), size(), agree_on_seed};
}

Traffic World::traffic() const {
  Traffic traffic = group_->traffic;
  traffic.seconds_waited = group_->wire.seconds_waited();
  return traffic;
}

}  // namespace kiln::distributed
