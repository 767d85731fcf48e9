#include "vulkan/api/stream.hpp"

#include <algorithm>
#include <utility>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "core/scoped_value.hpp"
#include "kiln/core/small_vector.hpp"

namespace kiln::detail::vulkan {
namespace {

/// The host may run this many submissions ahead of the device.
constexpr std::size_t most_in_flight = 16;

bool has_room(const Commands& commands, double work, const Capabilities& device) {
  return commands.work() == 0 || commands.work() + work <= device.most_work;
}

/// Cuts a launch into about equal parts, each of which fits a submission.
template <class Visit>
void for_each_part(const Launch& launch, const Capabilities& device, const Visit& visit) {
  if (work_of(launch, device) <= device.most_work) return visit(launch);
  const auto most =
      std::max<std::int64_t>(static_cast<std::int64_t>(device.most_work / launch.work), device.compute_units);
  const std::int64_t size =
      ceil_div(launch.workgroups, std::max<std::int64_t>(ceil_div(launch.workgroups, most), 1));
  for (Launch part = launch; part.first_workgroup < launch.workgroups; part.first_workgroup += size) {
    part.workgroups = std::min(size, launch.workgroups - part.first_workgroup);
    visit(part);
  }
}

struct Recording {
  void begin_buffer() { buffers.emplace_back(context).begin(VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT); }

  void dispatch(const Launch& launch) {
    if (!has_room(buffers.back(), work_of(launch, context.capabilities()), context.capabilities())) {
      buffers.back().end();
      begin_buffer();
    }
    buffers.back().dispatch(launch);
  }

  const Stream& stream;
  LogicalDevice& context;
  std::deque<Commands>& buffers;
  Hazards hazards;
};

constinit thread_local Recording* recording = nullptr;

}  // namespace

/// Command buffers that are submitted again and again, each by itself.
class Stream::Graph final : public runtime::CommandGraph {
 public:
  explicit Graph(Stream& stream) : stream_(stream) {}
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() override {
    if (was_launched_) stream_.drain();
  }

  std::deque<Commands>& buffers() { return buffers_; }

  void launch() const override {
    was_launched_ = true;
    stream_.launch_graph(buffers_);
  }

 private:
  Stream& stream_;
  std::deque<Commands> buffers_;
  mutable std::atomic<bool> was_launched_{false};
};

Stream::Stream(LogicalDevice& context, int tasks_max)
    : context_(context), tasks_max_(tasks_max), timeline_(context) {}

void Stream::order(Commands& commands, Hazards& hazards, std::span<const Access> accesses) {
  if (!hazards.add(accesses)) return;
  commands.barrier();
  barriers_.fetch_add(1, std::memory_order_relaxed);
}

void Stream::dispatch(std::span<const Launch> launches, std::span<const Access> accesses) {
  const Capabilities& device = context_.capabilities();
  if (is_recording()) {
    order(recording->buffers.back(), recording->hazards, accesses);
    for (const Launch& launch : launches)
      for_each_part(launch, device, [](const Launch& part) { recording->dispatch(part); });
    return;
  }
  const std::scoped_lock lock(mutex_);
  order(open(), hazards_, accesses);
  for (const Launch& launch : launches) {
    for_each_part(launch, device, [&](const Launch& part) {
      if (!has_room(open(), work_of(part, device), device)) submit();
      open().dispatch(part);
      if (++tasks_ >= tasks_max_) submit();
    });
  }
}

void Stream::upload(std::span<const std::byte> source, Place target, VkDeviceAddress address) {
  refuse_while_recording("copy from the host");
  const std::scoped_lock lock(mutex_);
  if (!open().can_upload(source.size())) submit();
  order(open(), hazards_, std::array{Access{address, source.size(), true}});
  open().upload(source, target);
}

void Stream::download(Place source, VkDeviceAddress address, Place target, std::size_t bytes) {
  refuse_while_recording("copy to the host");
  const std::scoped_lock lock(mutex_);
  order(open(), hazards_, std::array{Access{address, bytes, false}});
  open().download(source, target, bytes);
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
  Recording mine{*this, context_, graph->buffers(), {}};
  mine.begin_buffer();
  mine.buffers.back().barrier();
  {
    const ScopedValue<Recording*> scope(recording, &mine);
    work();
  }
  mine.buffers.back().barrier();
  mine.buffers.back().end();
  return graph;
}

bool Stream::is_recording() const { return recording != nullptr && &recording->stream == this; }

void Stream::refuse_while_recording(std::string_view action) const {
  if (is_recording()) {
    fail("{}: cannot {} while launches are being recorded", context_.capabilities().name, action);
  }
}

void Stream::launch_graph(const std::deque<Commands>& graph) {
  refuse_while_recording("launch a graph");
  const std::scoped_lock lock(mutex_);
  if (open_ && !has_room(*open_, graph.front().work(), context_.capabilities())) submit();
  for (const Commands& buffer : graph) submit(&buffer);
  hazards_.clear();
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

// This never throws `OutOfMemory`, since a caller would then retry although queued work was lost.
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
