#include "fusion/plan_cache.hpp"

#include <algorithm>

namespace kiln::detail::fusion {
namespace {

/// Making a plan takes about as long as this many runs of a queue of small tensors.
constexpr int runs_for_a_plan = 16;

}  // namespace

bool any_has(std::span<const std::shared_ptr<Provider>> providers, bool BuiltinProvider::Traits::* trait) {
  return std::ranges::any_of(providers, [&](const std::shared_ptr<Provider>& provider) {
    const auto* const builtin = dynamic_cast<const BuiltinProvider*>(provider.get());
    return builtin != nullptr && builtin->traits.*trait;
  });
}

Providers PlanCache::providers() const {
  const std::scoped_lock lock(mutex_);
  return providers_;
}

void PlanCache::edit(const std::function<bool(Providers&)>& change) {
  const std::scoped_lock lock(mutex_);
  if (!change(providers_)) return;
  plans_lone_ops_ = std::ranges::any_of(providers_, [](const std::shared_ptr<Provider>& provider) {
    return dynamic_cast<const BuiltinProvider*>(provider.get()) == nullptr;
  });
  plans_.clear();
  latest_.clear();
  ++generation_;
}

bool PlanCache::keeps_recurring(std::size_t hash) {
  constexpr std::size_t most_counted = 4096;
  if (borrowings_.size() >= most_counted) borrowings_.clear();
  return ++borrowings_[hash] > runs_for_a_plan;
}

PlanChoice PlanCache::plan_for(const Work& work, const Structure& structure, bool must_be_exact) {
  const PackedStructure key(structure);
  const std::size_t hash = key.hash();
  std::unique_lock lock(mutex_);
  if (std::shared_ptr<const Plan> cached = plans_.find(key, hash)) return {std::move(cached)};

  const PackedStructure outline = outline_of(work);
  if (const std::shared_ptr<Reusable> alike =
          must_be_exact ? nullptr : latest_.find(outline, outline.hash())) {
    std::shared_ptr<const Plan> plan = alike->plan.lock();
    if (plan && plan->misfits < runs_for_a_plan * work.ops.size() &&
        alike->sizes == sizes_of(work, plan->needs_sizes) && !keeps_recurring(hash))
      return {std::move(plan), false};
  }

  const Providers planners = providers_;
  const std::uint64_t planned_in = generation_;

  lock.unlock();
  std::shared_ptr<const Plan> plan = make_plan(work, planners);
  ++plans_made;
  lock.lock();

  if (planned_in != generation_) return {plan};
  plan = plans_.find_or_make(key, hash,
                             [&] { return CacheEntry<const Plan>{plan, bytes_of(*plan) + key.bytes()}; });
  const Reusable latest{plan, sizes_of(work, plan->needs_sizes)};
  *latest_.find_or_make(outline, outline.hash(), [&] {
    return CacheEntry<Reusable>{std::make_shared<Reusable>(), outline.bytes() + heap_bytes(latest.sizes)};
  }) = latest;
  return {plan};
}

}  // namespace kiln::detail::fusion
