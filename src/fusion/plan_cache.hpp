#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include <unordered_map>
#include "core/bounded_cache.hpp"
#include "core/fork.hpp"
#include "fusion/plan.hpp"

namespace kiln::detail::fusion {

using Providers = std::vector<std::shared_ptr<Provider>>;

/// One of Kiln's own providers. It never replaces a single op, so a queue of one op needs no plan. Its
/// optimizations take their sizes from each run, and check there the equalities that they rely on.
class BuiltinProvider : public Provider {
 public:
  struct Traits {
    /// Whether it joins unconnected ops whose results no queued op reads. If not, it joins only connected
    /// ops.
    bool batches = false;
    /// Whether its groups may leave a result to be computed again by later ones.
    bool recomputes = false;
    /// Whether a group may start before its products, and have several.
    bool joins_products = false;
    /// Whether its groups may become the epilogues of products.
    bool follows_products = false;
    /// Whether they may become their prologues.
    bool leads_products = false;
  };

  explicit BuiltinProvider(Traits given) : traits(given) {}

  const Traits traits;
};

/// Whether one of the providers is built in and has the trait.
bool any_has(std::span<const std::shared_ptr<Provider>> providers, bool BuiltinProvider::Traits::* trait);

/// A plan, and whether it was made for the very sizes of the queue.
struct PlanChoice {
  std::shared_ptr<const Plan> plan;
  bool is_exact = true;
};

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

  /// With `must_be_exact`, the plan does not depend on the queues that came before.
  PlanChoice plan_for(const Work& work, const Structure& structure, bool must_be_exact);

  std::vector<std::shared_ptr<const Plan>> plans() const { return plans_.values(); }
  std::size_t bytes() const { return plans_.bytes() + latest_.bytes(); }

  std::atomic<std::int64_t> plans_made{0};
  std::atomic<std::int64_t> recoveries{0};

 private:
  /// A plan also fits a queue with the same outline, if the ops that it `needs_sizes` of have these sizes.
  struct Reusable {
    std::weak_ptr<const Plan> plan;
    Structure sizes;
  };

  bool keeps_recurring(std::size_t hash);

  mutable Mutex mutex_;
  Providers providers_;
  std::atomic<std::uint64_t> generation_{0};
  std::atomic<bool> plans_lone_ops_{false};
  /// This has room for about 50,000 fused ops.
  BoundedCache<PackedStructure, const Plan> plans_{std::size_t{64} << 20};
  /// The latest plan for each outline. The values are modified under the mutex.
  BoundedCache<PackedStructure, Reusable> latest_{std::size_t{16} << 20};
  /// How often each structure, by its hash, has run by a plan for other sizes.
  std::unordered_map<std::size_t, int> borrowings_;
};

}  // namespace kiln::detail::fusion
