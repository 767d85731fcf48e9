#include "distributed/group.hpp"

#include "distributed/buckets.hpp"
#include "kiln/nn/module.hpp"

namespace kiln::detail::distributed {

void Group::enroll(const Ref<MarkedLeaf>& leaf) {
  const std::scoped_lock lock(mutex_);
  std::vector<Ref<MarkedLeaf>>& namesakes = leaves_[leaf->id];
  std::erase_if(namesakes, [](const Ref<MarkedLeaf>& other) { return other.unique(); });
  namesakes.push_back(leaf);
}

Group::Leaves Group::leaves() const {
  const std::scoped_lock lock(mutex_);
  return leaves_;
}

std::unique_ptr<Group::Round> Group::begin(std::span<const Ref<MarkedLeaf>> leaves) {
  return wire.has_link() ? begin_buckets("backward", shared_from_this(), leaves) : nullptr;
}

World world_of(const Inventory& model) {
  for (const AnyCell& cell : parameters(model)) {
    if (const autodiff::Mark* const mark = autodiff::mark_of(cell.value()))
      return WorldAccess::world(std::static_pointer_cast<Group>(mark->reducer));
  }
  return {};
}

}  // namespace kiln::detail::distributed
