#include "runtime/memory/releases.hpp"

#include <exception>
#include <utility>

namespace kiln::detail::runtime {
namespace {

// A device that has failed runs nothing more, so its work counts as ended. The next read reports the failure.

std::unique_ptr<Driver::Completion> end_of_work(Driver& driver) {
  try {
    return driver.mark_completion();
  } catch (const std::exception&) {
    return nullptr;
  }
}

bool has_ended(const Driver::Completion* completion) {
  try {
    return completion == nullptr || completion->is_reached();
  } catch (const std::exception&) {
    return true;
  }
}

}  // namespace

void Releases::add(std::function<void()> release) noexcept {
  const std::scoped_lock lock(mutex_);
  pending_.push_back({end_of_work(driver_), std::move(release)});
  has_pending_ = true;
  run_due();
}

void Releases::run_due() noexcept {
  const std::scoped_lock lock(mutex_);
  while (!pending_.empty() && has_ended(pending_.front().completion.get())) {
    const Pending due = std::move(pending_.front());
    pending_.pop_front();
    due.release();
  }
  has_pending_ = !pending_.empty();
}

}  // namespace kiln::detail::runtime
