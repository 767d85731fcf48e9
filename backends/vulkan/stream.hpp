#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>

#include "core/fork.hpp"
#include "runtime/driver.hpp"
#include "vulkan/commands.hpp"
#include "vulkan/hazards.hpp"
#include "vulkan/timeline.hpp"

namespace kiln::detail::vulkan {

/// A device's work as if it ran in the order of the calls. Commands gather in a command buffer until it is
/// full or someone waits, with a barrier only before one that conflicts with an earlier one. No submission
/// holds more than `Capabilities::most_work`, unless one workgroup for each compute unit does. Any thread may
/// call.
class Stream {
 public:
  Stream(Context& context, int tasks_max);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() { drain(); }

  /// Queues launches that are independent of each other and together make these accesses.
  void dispatch(std::span<const Launch> launches, std::span<const Access> accesses);

  /// At most `Commands::upload_bytes` to `target`, which is at `address`.
  void upload(std::span<const std::byte> source, Place target, VkDeviceAddress address);
  /// Starts a copy of `bytes` from `source`, which is at `address`, to mapped memory.
  Ticket download(Place source, VkDeviceAddress address, Place target, std::size_t bytes);

  /// Makes later work wait for what the application has submitted to the queue, and for `semaphore`, unless
  /// it is null, to reach `value`.
  void follow_application(VkSemaphore semaphore, std::uint64_t value);

  /// Starts the work so far, and returns its ticket.
  Ticket flush();
  void wait(Ticket ticket);
  /// Waits for all work that can still run. The next use of the device reports an error.
  void drain() noexcept;

  /// As `runtime::Driver::record`.
  std::unique_ptr<runtime::CommandGraph> record(const std::function<void()>& work);
  /// Whether this thread is inside `record`.
  bool is_recording() const;
  /// Throws an `Error` if it is. `action` continues "cannot".
  void refuse_while_recording(std::string_view action) const;

  const Timeline& timeline() const { return timeline_; }
  std::int64_t submissions() const { return static_cast<std::int64_t>(submitted_.load()); }
  std::int64_t barriers() const { return barriers_.load(std::memory_order_relaxed); }

 private:
  class Graph;
  struct Submitted {
    std::unique_ptr<Commands> commands;
    Ticket ticket;
  };

  void order(Commands& commands, Hazards& hazards, std::span<const Access> accesses);
  void launch_graph(const std::deque<Commands>& graph);

  // These need the mutex.
  Commands& open();
  Ticket submit(const Commands* graph = nullptr);
  Ticket submit_to_queue(const Commands* graph);
  void refuse_after_loss() const;

  Context& context_;
  int tasks_max_;
  Timeline timeline_;

  Mutex mutex_;
  std::unique_ptr<Commands> open_;
  int tasks_ = 0;
  Hazards hazards_;
  /// What the open commands wait for.
  VkSemaphore awaited_ = nullptr;
  std::uint64_t awaited_value_ = 0;
  /// The oldest first.
  std::deque<Submitted> in_flight_;
  /// Why a submission failed. Tensors count as computed once their work is queued, so none can be trusted
  /// then.
  std::string loss_;

  std::atomic<Ticket> submitted_{0};
  std::atomic<std::int64_t> barriers_{0};
};

}  // namespace kiln::detail::vulkan
