#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "autodiff/data_parallel.hpp"
#include "autodiff/marks.hpp"
#include "core/fork.hpp"
#include "distributed/checked_link.hpp"
#include "kiln/distributed/init.hpp"
#include "kiln/nn/inventory.hpp"

namespace kiln::detail::distributed {

using autodiff::MarkedLeaf;
using kiln::distributed::World;

/// What the copies of a `World` share.
class Group final : public autodiff::Reducer, public std::enable_shared_from_this<Group> {
 public:
  using Leaves = std::map<std::string, std::vector<Ref<MarkedLeaf>>>;

  Group() = default;
  Group(std::unique_ptr<Link> link, const kiln::distributed::WorldOptions& options)
      : wire(std::move(link), options.timeout),
        bucket_bytes(options.bucket_bytes),
        allows_nccl(options.allow_nccl) {
    if (wire.place().size > 1) counted_.emplace(autodiff::worlds_of_several_ranks);
  }

  void enroll(const Ref<MarkedLeaf>& leaf) override;
  std::unique_ptr<Round> begin(std::span<const Ref<MarkedLeaf>> leaves) override;

  /// For each id, the leaves that may be in use, oldest first. There are several after a parameter's value
  /// has been detached and tracked again.
  Leaves leaves() const;

  CheckedLink wire;
  const std::int64_t bucket_bytes = 0;
  const bool allows_nccl = false;
  kiln::distributed::Traffic traffic;
  /// How many models have been distributed.
  int models = 0;

 private:
  /// Guards `leaves_`, since any thread may create a leaf.
  mutable Mutex mutex_;
  Leaves leaves_;
  std::optional<autodiff::Counted> counted_;
};

struct WorldAccess {
  static const std::shared_ptr<Group>& group(const World& world) { return world.group_; }
  static World world(std::shared_ptr<Group> group) { return World(std::move(group)); }
};

inline CheckedLink& wire_of(const World& world) { return WorldAccess::group(world)->wire; }

/// The world in which the model's parameters are marked, or else one of this process alone.
World world_of(const Inventory& model);

}  // namespace kiln::detail::distributed
