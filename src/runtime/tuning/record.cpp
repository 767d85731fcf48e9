#include "runtime/tuning/record.hpp"

#include <map>
#include <mutex>
#include <vector>

#include "core/fork.hpp"
#include "kiln/core/immortal.hpp"

namespace kiln {
namespace detail::runtime {
namespace {

struct Published {
  Mutex mutex;
  std::vector<std::weak_ptr<TuningRecord>> records;
};

Published& published() {
  static Immortal<Published> all;
  return *all;
}

std::atomic<std::int64_t> all_calls = 0;

}  // namespace

std::shared_ptr<TuningRecord> TuningRecord::publish(TuningChoice choice) {
  auto record = std::make_shared<TuningRecord>(std::move(choice));
  const std::scoped_lock lock(published().mutex);
  std::vector<std::weak_ptr<TuningRecord>>& records = published().records;
  // The records of evicted choices are swept out whenever the list would have to grow.
  if (records.size() == records.capacity()) {
    std::erase_if(records, [](const std::weak_ptr<TuningRecord>& weak) { return weak.expired(); });
    records.reserve(2 * records.size());
  }
  records.emplace_back(record);
  return record;
}

void TuningRecord::count_call() {
  calls_.fetch_add(1, std::memory_order_relaxed);
  last_call_.store(all_calls.fetch_add(1, std::memory_order_relaxed) + 1, std::memory_order_relaxed);
}

TuningChoice TuningRecord::snapshot() const {
  TuningChoice choice = choice_;
  choice.calls = calls_.load(std::memory_order_relaxed);
  choice.failures = failures_.load(std::memory_order_relaxed);
  return choice;
}

}  // namespace detail::runtime

std::vector<TuningChoice> tuning_choices() {
  std::multimap<std::int64_t, TuningChoice> by_last_call;
  auto& [mutex, records] = detail::runtime::published();
  const std::scoped_lock lock(mutex);
  for (const auto& weak : records) {
    if (const auto record = weak.lock()) by_last_call.emplace(record->last_call(), record->snapshot());
  }
  std::vector<TuningChoice> choices;
  choices.reserve(by_last_call.size());
  for (auto& [call, choice] : by_last_call) choices.push_back(std::move(choice));
  return choices;
}

}  // namespace kiln
