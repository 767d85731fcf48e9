#include "fusion/plan_cache.hpp"

#include <algorithm>

#include "core/hash.hpp"

namespace kiln::detail::fusion {
namespace {

/// Shapes are part of a structure, so a program whose sizes keep changing would fill any cache. At this many
/// ops, about 100 MB of plans, it starts afresh. Kernels do not depend on sizes, and stay.
constexpr std::size_t most_planned_ops = 100'000;

}  // namespace

std::size_t PlanCache::Hash::operator()(const Structure& structure) const {
  std::uint64_t hash = 0;
  for (const std::uint64_t word : structure) hash = hash_combine(hash, word);
  return hash;
}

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
  clear();
  ++generation_;
}

void PlanCache::clear() {
  plans_.clear();
  latest_.clear();
  planned_ops_ = 0;
}

std::shared_ptr<const Plan> PlanCache::plan_for(const Work& work, const Structure& structure) {
  std::unique_lock lock(mutex_);
  if (const auto cached = plans_.find(structure); cached != plans_.end()) return cached->second;
  Structure outline = outline_of(work);
  if (const auto alike = latest_.find(outline); alike != latest_.end()) {
    const auto& [plan, sizes] = alike->second;
    if (sizes == sizes_of(work, plan->was_offered)) return plan;
  }
  const Providers planners = providers_;
  const std::uint64_t planned_in = generation_;

  lock.unlock();
  std::shared_ptr<const Plan> plan = make_plan(work, planners);
  ++plans_made;
  lock.lock();

  if (planned_in != generation_) return plan;
  if (planned_ops_ > most_planned_ops) clear();
  latest_[std::move(outline)] = {plan, sizes_of(work, plan->was_offered)};
  planned_ops_ += work.ops.size();
  return plans_.try_emplace(structure, std::move(plan)).first->second;
}

std::vector<std::shared_ptr<const Plan>> PlanCache::plans() const {
  const std::scoped_lock lock(mutex_);
  std::vector<std::shared_ptr<const Plan>> all;
  all.reserve(plans_.size());
  for (const auto& [structure, plan] : plans_) all.push_back(plan);
  return all;
}

}  // namespace kiln::detail::fusion
