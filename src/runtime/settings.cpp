#include "kiln/runtime/settings.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <set>

#include "core/fail.hpp"
#include "core/fork.hpp"
#include "kiln/core/immortal.hpp"
#include "platform/host.hpp"
#include "runtime/precision.hpp"

namespace kiln {
namespace {

using detail::runtime::ForcedCandidates;
using detail::runtime::Precision;

constexpr int most_threads = 1024;

std::atomic<bool> tf32{false};
std::atomic<bool> deterministic{false};
std::atomic<const ForcedCandidates*> forced_now{nullptr};

std::atomic<int>& threads() {
  static std::atomic<int> count{std::clamp(detail::available_cores(), 1, most_threads)};
  return count;
}

}  // namespace

void set_num_threads(int count) {
  if (count < 1 || count > most_threads)
    detail::fail("set_num_threads: expected 1 to {}, got {}", most_threads, count);
  threads().store(count, std::memory_order_relaxed);
}

int get_num_threads() { return threads().load(std::memory_order_relaxed); }

void set_tf32(bool allowed) { tf32.store(allowed, std::memory_order_relaxed); }

bool get_tf32() { return Precision::current().allows_tf32; }

void set_deterministic(bool required) { deterministic.store(required, std::memory_order_relaxed); }

bool get_deterministic() { return Precision::current().is_deterministic; }

void force_candidate(TunedOp op, std::string_view name) {
  static detail::Mutex mutex;
  static detail::Immortal<std::set<ForcedCandidates>> all;
  const std::scoped_lock lock(mutex);
  ForcedCandidates names = forced_now != nullptr ? *forced_now : ForcedCandidates();
  names.at(static_cast<std::size_t>(op)) = name;
  forced_now = names == ForcedCandidates() ? nullptr : &*(*all).insert(names).first;
}

Precision Precision::current() {
  if (detail::runtime::queued_precision) return *detail::runtime::queued_precision;
  return {tf32.load(std::memory_order_relaxed), deterministic.load(std::memory_order_relaxed),
          forced_now.load(std::memory_order_acquire)};
}

}  // namespace kiln
