#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "core/bounded_cache.hpp"
#include "core/fork.hpp"
#include "fusion/plan.hpp"

namespace kiln::detail::fusion {

using Providers = std::vector<std::shared_ptr<Provider>>;

/// A provider that never takes an op on its own.
class MergingProvider : public Provider {};

/// A registry's providers, and the plans that they have made.
class PlanCache {
 public:
  static PlanCache& of(Registry& registry) { return *registry.cache_; }

  Providers providers() const;

  /// Lets `change` edit the providers, and drops the plans if it returns true.
  void edit(const std::function<bool(Providers&)>& change);

  /// Differs after each edit.
  std::uint64_t generation() const { return generation_.load(std::memory_order_acquire); }

  /// Whether a queue of one op needs a plan: only if some provider might replace that op.
  bool plans_lone_ops() const { return plans_lone_ops_.load(std::memory_order_relaxed); }

  /// The plan for `work`, whose structure is `structure`.
  std::shared_ptr<const Plan> plan_for(const Work& work, const Structure& structure);

  std::vector<std::shared_ptr<const Plan>> plans() const { return plans_.values(); }
  std::size_t bytes() const { return plans_.bytes() + latest_.bytes(); }

  std::atomic<std::int64_t> plans_made{0};
  std::atomic<std::int64_t> recoveries{0};

 private:
  /// It also suits a queue of the same outline in which the ops that were offered have these sizes. So a
  /// growing cache of keys and values needs no new plan for each token.
  struct Reusable {
    std::weak_ptr<const Plan> plan;
    Structure sizes;
  };

  mutable Mutex mutex_;
  Providers providers_;
  std::atomic<std::uint64_t> generation_{0};
  std::atomic<bool> plans_lone_ops_{false};
  /// Shapes are part of a structure, so a program whose sizes keep changing would fill any cache. This has
  /// room for about 50,000 fused ops.
  BoundedCache<Structure, const Plan> plans_{std::size_t{64} << 20};
  /// By outline. The values are changed under the mutex.
  BoundedCache<Structure, Reusable> latest_{std::size_t{16} << 20};
};

}  // namespace kiln::detail::fusion
