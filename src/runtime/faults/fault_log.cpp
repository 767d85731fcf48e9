#include "runtime/faults/fault_log.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/fail.hpp"
#include "runtime/driver.hpp"
#include "runtime/graph/graph_build.hpp"
#include "runtime/modes.hpp"

namespace kiln::detail::runtime {
namespace {

constexpr std::size_t slot_count = 4096;
/// A program that never reads a value still waits for the device after this many checks.
constexpr std::size_t most_pending = 1024;

std::string message_of(const IndexCheck& check, std::int64_t index) {
  if (check.describe) return check.describe(index);
  // A complaint may name the place of a failure, which the index then gives as its excess over the size.
  if (!check.complaint.empty())
    return fmt::format("{}: {}", check.op, fmt::format(fmt::runtime(check.complaint), index - check.size));
  return fmt::format("{}: index {} is out of range for axis {} of size {}", check.op, index, check.axis,
                     check.size);
}

}  // namespace

std::size_t FaultLog::take_slot() {
  const std::scoped_lock lock(mutex_);
  if (!slots_) {
    const std::vector<std::int64_t> zeros(2 * slot_count);
    const ScopedModes plain({});
    Ref<Allocation> slots = pool_.allocate(std::span(zeros).size_bytes());
    driver_.upload(std::as_bytes(std::span(zeros)), slots->address());
    slots_ = std::move(slots);
    for (std::size_t index = 0; index < slot_count; ++index) free_slots_.push(index);
  }
  if (free_slots_.empty()) settle();
  if (free_slots_.empty()) fail("{}: more than {} index checks are in use at once", traits_.name, slot_count);
  const std::size_t index = free_slots_.top();
  free_slots_.pop();
  return index;
}

void FaultLog::give_back(std::size_t index) {
  const std::scoped_lock lock(mutex_);
  free_slots_.push(index);
}

CheckRange FaultLog::add(Ref<Slot> slot, const IndexCheck& check) {
  if (GraphBuild* const graph = thread_modes.graph) {
    graph->checks.push_back({std::move(slot), check});
    const std::int64_t number = GraphBuild::entry_check + std::ssize(graph->checks);
    return {number, number};
  }
  const std::scoped_lock lock(mutex_);
  pending_.push_back({std::move(slot), check});
  const std::int64_t number = ++added_;
  if (traits_.synchronous || pending_.size() >= most_pending) settle();
  return {number, number};
}

CheckRange FaultLog::merge_unsettled(CheckRange a, CheckRange b) {
  const std::int64_t settled = settled_.load();
  if (b.first <= settled) {
    if (has_failures_) {
      const std::scoped_lock lock(mutex_);
      if (const auto* failure = first_failure(b)) {
        // The earlier failure may be the cause of the later one.
        const auto* const other = first_failure(a);
        const std::int64_t first = other != nullptr ? std::min(other->first, failure->first) : failure->first;
        return {first, first};
      }
    }
    if (b.last <= settled) return a;
    b.first = settled + 1;
  }
  return a.last == 0 ? b : CheckRange{std::min(a.first, b.first), std::max(a.last, b.last)};
}

bool FaultLog::has_failed(CheckRange range) {
  if (range.last == 0 || !has_failures_) return false;
  const std::scoped_lock lock(mutex_);
  return first_failure(range) != nullptr;
}

bool FaultLog::passes(CheckRange range) {
  if (verdict(range) == Verdict::passed) return true;
  const std::scoped_lock lock(mutex_);
  if (verdict(range) == Verdict::open) settle();
  return !has_failed(range);
}

void FaultLog::with_open_checks(CheckRange range,
                                const std::function<void(std::span<const Pending>)>& visit) {
  const std::scoped_lock lock(mutex_);
  const GraphBuild* const graph = thread_modes.graph;
  const std::vector<Pending>& checks = graph != nullptr ? graph->checks : pending_;
  const std::int64_t before_first = graph != nullptr ? GraphBuild::entry_check : settled_.load();
  const auto count_up_to = [&](std::int64_t number) {
    return std::clamp<std::int64_t>(number - before_first, 0, std::ssize(checks));
  };
  visit({checks.begin() + count_up_to(range.first - 1), checks.begin() + count_up_to(range.last)});
}

void FaultLog::settle_and_throw(CheckRange range) {
  const std::scoped_lock lock(mutex_);
  settle();
  std::optional<std::string> message = std::exchange(unreported_, std::nullopt);
  if (const auto* failure = first_failure(range)) message = failure->second;
  if (message) throw Error(*message);
}

void FaultLog::download(const std::byte* source, std::span<std::byte> target) {
  constexpr std::size_t slot_bytes = slot_count * 2 * sizeof(std::int64_t);
  if (added_ != settled_ && target.size() + slot_bytes <= Driver::most_bytes_together) {
    const std::scoped_lock lock(mutex_);
    if (!pending_.empty()) return settle(source, target);
  }
  driver_.download(source, target);
}

void FaultLog::settle(const std::byte* source, std::span<std::byte> target) {
  if (pending_.empty()) return;
  const auto offset_of = [](const Pending& pending) { return pending.slot->offset(); };
  const auto [lowest, highest] = std::ranges::minmax_element(pending_, {}, offset_of);
  const std::int64_t start = offset_of(*lowest);
  const auto address_of = [&](std::int64_t offset) {
    return slots_->address() + offset * sizeof(std::int64_t);
  };
  std::vector<std::int64_t> words(offset_of(*highest) + 2 - start);
  const Driver::Download downloads[] = {{address_of(start), std::as_writable_bytes(std::span(words))},
                                        {source, target}};
  driver_.download_together(std::span(downloads).first(target.empty() ? 1 : 2));

  std::int64_t number = settled_;
  for (const auto& [slot, check] : pending_) {
    ++number;
    const std::int64_t* const report = &words[slot->offset() - start];
    if (report[0] == 0) continue;
    const std::string& message = failures_[number] = message_of(check, report[1]);
    if (!unreported_) unreported_ = message;
    has_failures_ = true;
    constexpr std::array<std::int64_t, 2> zeros{};
    driver_.upload(std::as_bytes(std::span(zeros)), address_of(slot->offset()));
  }
  settled_ = number;
  pending_.clear();
}

const std::pair<const std::int64_t, std::string>* FaultLog::first_failure(CheckRange range) const {
  const auto failure = failures_.lower_bound(range.first);
  return failure != failures_.end() && failure->first <= range.last ? &*failure : nullptr;
}

}  // namespace kiln::detail::runtime
