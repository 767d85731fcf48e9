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
#include "ops/grid.hpp"
#include "runtime/device_cache.hpp"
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

/// Turns nests and programs into launches on a device. It caches the compiled kernels and counts the
/// launches.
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

  /// What the cached kernels take.
  std::size_t cached_bytes() const;
  void clear_caches();

 private:
  /// What a cache's key points to. While that lives, nothing else can get its address.
  struct Referents {
    std::vector<std::shared_ptr<const void>> owners;
    std::size_t bytes = 0;
  };

  struct Compiled {
    std::unique_ptr<Kernel> kernel;
    Referents referents;
    std::atomic<bool> is_logged{false};
  };

  struct GridKey {
    std::size_t op;
    std::vector<std::int64_t> constants;
    GridSignature signature;

    friend bool operator==(const GridKey&, const GridKey&) = default;
  };

  static Referents referents_of(std::span<const Schedule> schedules);
  static Referents referents_of(const Schedule& schedule) { return referents_of({&schedule, 1}); }
  static Referents referents_of(const GridKey& /*key*/) { return {}; }
  static Referents referents_of(const kernel::Variant& variant);

  /// The kernel under `key`, compiled from `build()` if it is new.
  template <class Key, class Build>
  std::shared_ptr<const Compiled> kernel_for(DeviceCache<Key, Compiled>& cache, const Key& key,
                                             std::size_t hash, const Build& build);

  void launch_scheduled(const NestLaunch& nest);
  void launch_batches(std::span<const NestLaunch> nests);
  void launch_kernel(const Compiled& compiled, std::int64_t workgroups, std::span<const Binding> buffers,
                     std::span<const ir::Word> arguments);

  Driver& driver_;
  const DeviceTraits& traits_;
  MemoryPool& pool_;
  std::atomic<std::int64_t> launches_{0};
  // Apart, so that a user's kernel that is rebuilt with new constants cannot evict a model's.
  DeviceCache<Schedule, Compiled> nest_kernels_{std::size_t{256} << 20};
  DeviceCache<std::vector<Schedule>, Compiled> batch_kernels_{std::size_t{128} << 20};
  DeviceCache<GridKey, Compiled> grid_kernels_{std::size_t{64} << 20};
  DeviceCache<kernel::Variant, Compiled> user_kernels_{std::size_t{32} << 20};
};

}  // namespace kiln::detail::runtime
