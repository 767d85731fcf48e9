#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "core/fork.hpp"
#include "runtime/cache/device_cache.hpp"
#include "runtime/driver.hpp"

namespace kiln::detail::runtime {

/// Turns the launches that a loop repeats into command graphs, which cost the host far less.
///
/// Inside `run_together`, a launch that was made before with the same parameters is held back. A run of held
/// launches that recurs becomes a graph, and a graph is only ever launched in place of exactly the launches
/// that it recorded. A launch whose addresses or scalars have changed ends the run, and goes out by itself.
///
/// All threads share one gate, because the pool hands one thread the memory that another's held launch uses.
class LaunchGate {
 public:
  /// Code that can be launched: a kernel, or a library's algorithm. It must only queue work on the device.
  class Launchable {
   public:
    virtual ~Launchable() = default;
    virtual void launch(std::span<const std::uint64_t> parameters) const = 0;

   private:
    friend class LaunchGate;

    /// Unlike an address, this is never reused.
    std::uint64_t serial_ = ++last_serial;
  };

  using Record = std::function<std::unique_ptr<CommandGraph>(const std::function<void()>&)>;

  /// While one lives, no thread's launches are held back. The driver's own recordings need that.
  class Pause {
   public:
    [[nodiscard]] explicit Pause(LaunchGate& gate);
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;
    ~Pause();

   private:
    LaunchGate& gate_;
  };

  /// `record` is like `Driver::record`. It may throw an `Error`, and the launches then go out singly.
  explicit LaunchGate(Record record) : record_(std::move(record)) {}

  void run_together(const std::function<void()>& work);
  void launch(const std::shared_ptr<const Launchable>& code, std::span<const std::uint64_t> parameters);

  /// Submits the held launches. The driver calls this before it gives the device any other work, or waits.
  void release() {
    if (is_holding_.load(std::memory_order_acquire)) release_held();
  }

  std::int64_t graphs_launched() const { return graphs_launched_.load(std::memory_order_relaxed); }

 private:
  struct Held {
    std::shared_ptr<const Launchable> code;
    /// The range of its parameters in `words_`.
    std::size_t first;
    std::size_t count;
  };

  struct Graph {
    std::vector<std::uint64_t> words;
    /// An algorithm may fetch its kernels from a cache as it launches.
    Pins pins;
    /// Null if the launches could not be recorded.
    std::unique_ptr<CommandGraph> commands;
  };

  /// How often something with this hash was seen. A collision only costs or saves a graph.
  struct Sightings {
    std::uint32_t tag = 0;
    std::uint32_t count = 0;
  };

  static inline std::atomic<std::uint64_t> last_serial{0};

  std::uint32_t count_sighting(std::uint64_t hash);
  void release_held();
  const CommandGraph* graph_for_held();
  void launch_singly() const;

  Record record_;
  /// It is recursive because a launch asks the driver for its stream, which calls `release`.
  RecursiveMutex mutex_;
  std::atomic<bool> is_holding_{false};
  std::atomic<std::int64_t> graphs_launched_{0};
  /// Whether the thread that has the lock is inside a launch.
  bool is_launching_ = false;
  int pauses_ = 0;

  std::vector<Held> held_;
  /// For each held launch: its serial number, the number of its parameters, and those.
  std::vector<std::uint64_t> words_;
  std::uint64_t held_hash_ = 0;
  std::vector<Sightings> sightings_;
  std::unordered_map<std::uint64_t, Graph> graphs_;
};

}  // namespace kiln::detail::runtime
