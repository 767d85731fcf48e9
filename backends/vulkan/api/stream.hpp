#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "core/fork.hpp"
#include "runtime/driver.hpp"
#include "vulkan/api/commands.hpp"
#include "vulkan/api/hazards.hpp"
#include "vulkan/api/timeline.hpp"

namespace kiln::detail::vulkan {

/// A device's work as if it ran in the order of the calls. Commands gather in a command buffer until it is
/// full or someone waits, with a barrier only before one that conflicts with an earlier one. No submission
/// holds more than `Capabilities::most_work`, unless one workgroup for each compute unit does. Any thread may
/// call.
class Stream {
 public:
  Stream(LogicalDevice& context, int tasks_max);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() { drain(); }

  /// Queues launches that are independent of each other and together make these accesses.
  void dispatch(std::span<const Launch> launches, std::span<const Access> accesses);

  /// Queues a copy of at most `Commands::upload_bytes` to `target`, whose device address is `address`.
  void upload(std::span<const std::byte> source, Place target, VkDeviceAddress address);
  /// Queues a copy of `bytes` from `source`, which is at `address`, to mapped memory.
  void download(Place source, VkDeviceAddress address, Place target, std::size_t bytes);

  /// Makes later work wait for what the application has submitted to the queue, and for `semaphore`, unless
  /// it is null, to reach `value`.
  void follow_application(VkSemaphore semaphore, std::uint64_t value);

  /// Starts the work so far, and returns the timeline value that marks its end.
  Ticket flush();
  void wait(Ticket ticket);
  /// Waits for all work that can still run. The next use of the device reports an error.
  void drain() noexcept;

  /// Records the launches of `work` in command buffers that can be replayed, like a CUDA graph.
  std::unique_ptr<runtime::CommandGraph> record(const std::function<void()>& work);
  /// Whether this thread is inside `record`.
  bool is_recording() const;
  /// Throws an `Error` that says "cannot `action`" if this thread is inside `record`.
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

  // The caller of these must hold the mutex.
  Commands& open();
  Ticket submit(const Commands* graph = nullptr);
  Ticket submit_to_queue(const Commands* graph);
  void refuse_after_loss() const;

  LogicalDevice& context_;
  int tasks_max_;
  Timeline timeline_;

  Mutex mutex_;
  std::unique_ptr<Commands> open_;
  int tasks_ = 0;
  Hazards hazards_;
  /// The open command buffer waits for this semaphore of the application, if any.
  VkSemaphore awaited_ = nullptr;
  std::uint64_t awaited_value_ = 0;
  /// The oldest submission comes first, so its command buffer is the first to be reused.
  std::deque<Submitted> in_flight_;
  /// Why a submission failed. Tensors count as computed once their work is queued, so none can be trusted
  /// then.
  std::string loss_;

  std::atomic<Ticket> submitted_{0};
  std::atomic<std::int64_t> barriers_{0};
};

}  // namespace kiln::detail::vulkan
