#include "kiln/distributed/world.hpp"

#include <utility>

#include "distributed/group.hpp"

namespace kiln::distributed {

using detail::distributed::Group;

World::World() : World(std::make_shared<Group>()) {}

World::World(std::shared_ptr<Group> group) : group_(std::move(group)) {}

int World::rank() const { return group_->wire.place().rank; }

int World::size() const { return group_->wire.place().size; }

int World::local_rank() const { return group_->wire.place().local_rank; }

int World::local_size() const { return group_->wire.place().local_size; }

Traffic World::traffic() const {
  Traffic traffic = group_->traffic;
  traffic.seconds_waited = group_->wire.seconds_waited();
  return traffic;
}

}  // namespace kiln::distributed
