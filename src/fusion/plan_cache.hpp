#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "core/bounded_cache.hpp"
#include "core/fork.hpp"
#include "fusion/plan.hpp"

namespace kiln::detail::fusion {

using Providers = std::vector<std::shared_ptr<Provider>>;

/// A provider that never replaces a single op, so a queue of one op needs no plan.
class MergingProvider : public Provider {};

/// A registry's providers, and the plans that they have made.
class PlanCache {
 public:
  static PlanCache& of(Registry& registry) { return *registry.cache_; }

  Providers providers() const;

  /// Lets `change` edit the providers, and drops the plans if it returns true.
  void edit(const std::function<bool(Providers&)>& change);

  /// A counter that each edit increments.
  std::uint64_t generation() const { return generation_.load(std::memory_order_acquire); }

  /// Whether a queue of one op needs a plan: only if some provider might replace that op.
  bool plans_lone_ops() const { return plans_lone_ops_.load(std::memory_order_relaxed); }

  std::shared_ptr<const Plan> plan_for(const Work& work, const Structure& structure);

  std::vector<std::shared_ptr<const Plan>> plans() const { return plans_.values(); }
  std::size_t bytes() const { return plans_.bytes() + latest_.bytes(); }

  std::atomic<std::int64_t> plans_made{0};
  std::atomic<std::int64_t> recoveries{0};

 private:
  /// A plan also fits a queue with the same outline whose offered ops have these sizes. So a growing KV cache
  /// needs no new plan for each token.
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
  /// The latest plan for each outline. The values are modified under the mutex.
  BoundedCache<Structure, Reusable> latest_{std::size_t{16} << 20};
};

}  // namespace kiln::detail::fusion
