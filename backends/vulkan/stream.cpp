#include "vulkan/stream.hpp"

#include <utility>

#include "core/fail.hpp"
#include "core/scoped_value.hpp"
#include "kiln/core/small_vector.hpp"

namespace kiln::detail::vulkan {
namespace {

/// How far the host may run ahead of the device.
constexpr std::size_t most_in_flight = 16;

struct Recording {
  const Stream& stream;
  Commands& commands;
  Hazards hazards;
};

constinit thread_local Recording* recording = nullptr;

}  // namespace

/// A command buffer that is submitted again and again.
class Stream::Graph final : public runtime::CommandGraph {
 public:
  explicit Graph(Stream& stream) : stream_(stream), commands_(stream.context_) {}
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() override {
    if (was_launched_) stream_.drain();
  }

  Commands& commands() { return commands_; }

  void launch() const override {
    stream_.launch_graph(commands_);
    was_launched_ = true;
  }

 private:
  Stream& stream_;
  Commands commands_;
  mutable std::atomic<bool> was_launched_{false};
};

Stream::Stream(Context& context, int tasks_max)
    : context_(context), tasks_max_(tasks_max), timeline_(context) {}

void Stream::order(Commands& commands, Hazards& hazards, std::span<const Access> accesses) {
  if (!hazards.add(accesses)) return;
  commands.barrier();
  barriers_.fetch_add(1, std::memory_order_relaxed);
}

void Stream::dispatch(std::span<const Launch> launches, std::span<const Access> accesses) {
  if (recording != nullptr && &recording->stream == this) {
    order(recording->commands, recording->hazards, accesses);
    for (const Launch& launch : launches) recording->commands.dispatch(launch);
    return;
  }
  const std::scoped_lock lock(mutex_);
  order(open(), hazards_, accesses);
  for (const Launch& launch : launches) {
    open().dispatch(launch);
    if (++tasks_ >= tasks_max_) submit();
  }
}

void Stream::upload(std::span<const std::byte> source, Place target, VkDeviceAddress address) {
  refuse_while_recording("copy from the host");
  const std::scoped_lock lock(mutex_);
  if (!open().can_upload(source.size())) submit();
  order(open(), hazards_, std::array{Access{address, source.size(), true}});
  open().upload(source, target);
}

Ticket Stream::download(Place source, VkDeviceAddress address, Place target, std::size_t bytes) {
  refuse_while_recording("copy to the host");
  const std::scoped_lock lock(mutex_);
  order(open(), hazards_, std::array{Access{address, bytes, false}});
  open().download(source, target, bytes);
  return submit();
}

void Stream::follow_application(VkSemaphore semaphore, std::uint64_t value) {
  const std::scoped_lock lock(mutex_);
  if (semaphore != nullptr) {
    // The work so far must not wait, and the semaphore need not outlive the tensor.
    submit();
    awaited_ = semaphore;
    awaited_value_ = value;
  }
  open().barrier_after_all();
  hazards_.clear();
  if (semaphore != nullptr) submit();
}

Ticket Stream::flush() {
  const std::scoped_lock lock(mutex_);
  return submit();
}

void Stream::wait(Ticket ticket) {
  timeline_.wait(ticket);
  const std::scoped_lock lock(mutex_);
  if (!open_ && ticket == submitted_) hazards_.clear();
}

void Stream::drain() noexcept {
  const auto attempt = [](const auto& action) {
    try {
      action();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next use of the device reports it.
    }
  };
  attempt([&] { flush(); });
  attempt([&] { wait(submitted_); });
}

// What runs before and after a graph is not known when it is recorded, so it lies between two barriers.
std::unique_ptr<runtime::CommandGraph> Stream::record(const std::function<void()>& work) {
  refuse_while_recording("start a recording");
  auto graph = std::make_unique<Graph>(*this);
  Recording mine{*this, graph->commands(), {}};
  mine.commands.begin(VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT);
  mine.commands.barrier();
  {
    const ScopedValue<Recording*> scope(recording, &mine);
    work();
  }
  mine.commands.barrier();
  mine.commands.end();
  return graph;
}

bool Stream::is_recording() const { return recording != nullptr && &recording->stream == this; }

void Stream::refuse_while_recording(std::string_view action) const {
  if (is_recording()) {
    fail("{}: cannot {} while launches are being recorded", context_.capabilities().name, action);
  }
}

Ticket Stream::launch_graph(const Commands& graph) {
  refuse_while_recording("launch a graph");
  const std::scoped_lock lock(mutex_);
  const Ticket ticket = submit(&graph);
  hazards_.clear();
  return ticket;
}

Commands& Stream::open() {
  if (open_) return *open_;
  refuse_after_loss();
  if (in_flight_.size() >= most_in_flight) timeline_.wait(in_flight_.front().ticket);
  std::unique_ptr<Commands> commands;
  if (!in_flight_.empty() && timeline_.has_reached(in_flight_.front().ticket)) {
    commands = std::move(in_flight_.front().commands);
    in_flight_.pop_front();
  } else {
    commands = std::make_unique<Commands>(context_);
  }
  commands->begin(VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT);
  open_ = std::move(commands);
  return *open_;
}

void Stream::refuse_after_loss() const {
  if (!loss_.empty())
    fail("{} can no longer be used, since queued work was lost: {}", context_.capabilities().name, loss_);
}

// Never `OutOfMemory`, after which a caller would try another way.
Ticket Stream::submit(const Commands* graph) {
  try {
    if (loss_.empty()) return submit_to_queue(graph);
  } catch (const Error& error) {
    if (context_.is_closed()) throw;
    loss_ = error.what();
  }
  refuse_after_loss();
  return submitted_;
}

Ticket Stream::submit_to_queue(const Commands* graph) {
  std::unique_ptr<Commands> commands = std::move(open_);
  tasks_ = 0;
  SmallVector<VkCommandBuffer, 2> buffers;
  if (commands) {
    commands->end();
    buffers.push_back(commands->handle());
  }
  if (graph != nullptr) buffers.push_back(graph->handle());
  if (buffers.empty()) return submitted_;

  const Ticket ticket = submitted_ + 1;
  VkSemaphore timeline = timeline_.handle();
  VkSemaphore awaited = std::exchange(awaited_, nullptr);
  const std::uint32_t waits = awaited != nullptr ? 1 : 0;
  constexpr VkPipelineStageFlags waiting_stages = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
  const VkTimelineSemaphoreSubmitInfo values{
      VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO, nullptr, waits, &awaited_value_, 1, &ticket};
  context_.submit({.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                   .pNext = &values,
                   .waitSemaphoreCount = waits,
                   .pWaitSemaphores = &awaited,
                   .pWaitDstStageMask = &waiting_stages,
                   .commandBufferCount = static_cast<std::uint32_t>(buffers.size()),
                   .pCommandBuffers = buffers.data(),
                   .signalSemaphoreCount = 1,
                   .pSignalSemaphores = &timeline});
  submitted_ = ticket;
  if (commands) in_flight_.push_back({std::move(commands), ticket});
  return ticket;
}

}  // namespace kiln::detail::vulkan
