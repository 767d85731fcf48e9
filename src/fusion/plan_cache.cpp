#include "fusion/plan_cache.hpp"

#include <algorithm>

#include "core/hash.hpp"

namespace kiln::detail::fusion {
namespace {

std::size_t hash_of(const Structure& structure) {
  std::uint64_t hash = 0;
  for (const std::uint64_t word : structure) hash = hash_combine(hash, word);
  return hash;
}

}  // namespace

Providers PlanCache::providers() const {
  const std::scoped_lock lock(mutex_);
  return providers_;
}

void PlanCache::edit(const std::function<bool(Providers&)>& change) {
  const std::scoped_lock lock(mutex_);
  if (!change(providers_)) return;
  plans_lone_ops_ = std::ranges::any_of(providers_, [](const std::shared_ptr<Provider>& provider) {
    return dynamic_cast<const MergingProvider*>(provider.get()) == nullptr;
  });
  plans_.clear();
  latest_.clear();
  ++generation_;
}

std::shared_ptr<const Plan> PlanCache::plan_for(const Work& work, const Structure& structure) {
  const std::size_t hash = hash_of(structure);
  std::unique_lock lock(mutex_);
  if (std::shared_ptr<const Plan> cached = plans_.find(structure, hash)) return cached;
  const Structure outline = outline_of(work);
  if (const std::shared_ptr<Reusable> alike = latest_.find(outline, hash_of(outline))) {
    std::shared_ptr<const Plan> plan = alike->plan.lock();
    if (plan && alike->sizes == sizes_of(work, plan->was_offered)) return plan;
  }
  const Providers planners = providers_;
  const std::uint64_t planned_in = generation_;

  lock.unlock();
  std::shared_ptr<const Plan> plan = make_plan(work, planners);
  ++plans_made;
  lock.lock();

  if (planned_in != generation_) return plan;
  plan = plans_.find_or_make(
      structure, hash, [&] { return CacheEntry<const Plan>{plan, bytes_of(*plan) + heap_bytes(structure)}; });
  const Reusable latest{plan, sizes_of(work, plan->was_offered)};
  *latest_.find_or_make(outline, hash_of(outline), [&] {
    return CacheEntry<Reusable>{std::make_shared<Reusable>(), heap_bytes(outline) + heap_bytes(latest.sizes)};
  }) = latest;
  return plan;
}

}  // namespace kiln::detail::fusion
