#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <utility>

#include "runtime/stack.hpp"

namespace kiln::detail::fusion {

class Queue;

/// The handle of `Fusion`: a tensor of the backend below, or the promise of one.
struct Lazy final : runtime::Promise {
  explicit Lazy(ops::Handle inner) : Promise(inner->spec()), value(std::move(inner)) {}
  Lazy(const TensorSpec& spec, Queue& pending_in) : Promise(spec), queue(&pending_in) {}

  /// Runs the queue that holds the tensor's op, if it is still in one.
  void resolve() const;

  bool is_pending() const override { return queue.load(std::memory_order_acquire) != nullptr; }
  ops::Handle or_else(const ops::Handle& previous, runtime::OnFailure on_failure) override;
  const ops::Handle& kept_aside() const override { return last_good; }

  /// Null once `value` or `failure` is set.
  std::atomic<Queue*> queue{nullptr};
  ops::Handle value;
  std::exception_ptr failure;
  ops::Handle last_good;
  /// The id of the last queue that gave the tensor a slot (upper 32 bits), and that slot (lower 32). While it
  /// is pending, the outcome of an update has the slot of the update's next value.
  std::atomic<std::uint64_t> last_slot{0};
  bool is_outcome = false;
};

inline Lazy& lazy_of(const ops::Handle& handle) { return static_cast<Lazy&>(*handle); }

}  // namespace kiln::detail::fusion
