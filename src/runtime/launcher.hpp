#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "kernel/plan.hpp"
#include "kiln/core/append_only_map.hpp"
#include "ops/grid.hpp"
#include "runtime/driver.hpp"
#include "runtime/schedule.hpp"

namespace kiln::detail::runtime {

/// A launch of one of the programs in `ops/lower_program.hpp`.
struct GridLaunch {
  /// Which program: the op's position in `ops::Op`, and the numbers that are built into it.
  std::size_t op = 0;
  std::vector<std::int64_t> constants;
  std::function<ir::DeviceProgram(const GridSignature&)> lower;

  std::span<const ArrayRef> inputs;
  std::span<const ArrayRef> outputs;
  AxisOrder thread_axes;
  /// If not set, there is a thread for each position of the first output along the thread axes.
  std::optional<std::int64_t> threads = {};
  /// For `Grid::number`. None is above the largest operand's number of elements by more than a small factor.
  std::vector<std::int64_t> numbers = {};
  /// Whether the program follows `GridSignature::run_length`.
  bool takes_runs = false;
};

/// Turns nests and programs into launches on a device. It keeps the compiled kernels and counts the launches.
class Launcher {
 public:
  /// `pool` supplies the memory for partial results.
  Launcher(Driver& driver, const DeviceTraits& traits, MemoryPool& pool)
      : driver_(driver), traits_(traits), pool_(pool) {}

  void launch(const NestLaunch& nest);
  void launch(const GridLaunch& grid);
  void launch(const kernel::Variant& variant, std::int64_t workgroups, std::span<const Binding> buffers,
              std::span<const ir::Word> arguments);

  /// Runs independent nests in as few launches as the device allows. If there are several, none reduces.
  void launch_together(std::span<const NestLaunch> nests);

  /// Counts launches that were made some other way.
  void count_launches(std::int64_t count = 1);
  std::int64_t launches() const { return launches_.load(std::memory_order_relaxed); }

  /// The launches that this thread has made, on any device.
  static std::int64_t launches_of_thread();

 private:
  struct Compiled {
    std::unique_ptr<Kernel> kernel;
    std::atomic<bool> is_logged{false};
  };

  struct GridKey {
    std::size_t op;
    std::vector<std::int64_t> constants;
    GridSignature signature;

    friend bool operator==(const GridKey&, const GridKey&) = default;
  };

  /// The kernel under `key`, compiled from `build()` if it is new.
  template <class Key, std::size_t Buckets, class Build>
  const Kernel& kernel_for(AppendOnlyMap<Key, Compiled, Buckets>& cache, const Key& key, std::size_t hash,
                           const Build& build);

  void launch_scheduled(const NestLaunch& nest);
  void launch_batches(std::span<const NestLaunch> nests);
  void launch_kernel(const Kernel& kernel, std::int64_t workgroups, std::span<const Binding> buffers,
                     std::span<const ir::Word> arguments);

  Driver& driver_;
  const DeviceTraits& traits_;
  MemoryPool& pool_;
  std::atomic<std::int64_t> launches_{0};
  AppendOnlyMap<Schedule, Compiled> nest_kernels_;
  AppendOnlyMap<std::vector<Schedule>, Compiled, 64> batch_kernels_;
  AppendOnlyMap<GridKey, Compiled, 256> grid_kernels_;
  AppendOnlyMap<kernel::Variant, Compiled, 256> user_kernels_;
};

}  // namespace kiln::detail::runtime
