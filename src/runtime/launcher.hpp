#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "codegen/grid.hpp"
#include "codegen/parameters.hpp"
#include "codegen/schedule.hpp"
#include "core/fork.hpp"
#include "kernel/plan.hpp"
#include "runtime/array.hpp"
#include "runtime/cache/compile_pool.hpp"
#include "runtime/cache/device_cache.hpp"
#include "runtime/driver.hpp"

namespace kiln::detail::runtime {

/// A launch of one of the programs in `codegen/lower_program.hpp`.
struct GridLaunch {
  /// The program's cache key: the op's index in `ops::Op`, and the constants compiled into the program.
  std::size_t op = 0;
  std::vector<std::int64_t> constants;
  std::function<ir::DeviceProgram(const GridSignature&)> lower;

  std::span<const ArrayRef> inputs;
  std::span<const ArrayRef> outputs;
  AxisOrder thread_axes;
  /// If not set, there is a thread for each position of the first output along the thread axes.
  std::optional<std::int64_t> threads = {};
  /// The values of `Grid::number`. Each is at most a small multiple of the largest operand's element count.
  std::vector<std::int64_t> numbers = {};
  /// The most that `GridSignature::run_length` may be: a power of two.
  int longest_run = 1;
};

/// A launch of a program that is built around its `ParameterList`.
struct ListedLaunch {
  /// With the list's key and the nests that the program computes, this identifies the program.
  std::string_view kind;
  const ParameterList& parameters;
  std::span<const ir::NestRef> nests;
  std::int64_t workgroups;
};

/// Turns nests and programs into launches on a device. Caches compiled kernels and counts launches.
class Launcher {
 public:
  /// `pool` supplies the memory for partial results.
  Launcher(Driver& driver, const DeviceTraits& traits, MemoryPool& pool)
      : driver_(driver), traits_(traits), pool_(pool) {}

  void launch(const NestLaunch& nest);
  void launch(const GridLaunch& grid);
  void launch(const ListedLaunch& listed, const std::function<ir::DeviceProgram()>& build);
  void launch(const kernel::Variant& variant, std::int64_t workgroups, std::span<const Binding> buffers,
              std::span<const ir::Word> arguments);

  /// Runs independent nests in as few launches as the device allows. If there are several, none reduces.
  void launch_together(std::span<const NestLaunch> nests);

  /// Counts launches that bypassed the launcher, such as library calls.
  void count_launches(std::int64_t count = 1);
  std::int64_t launches() const { return launches_.load(std::memory_order_relaxed); }

  /// The launches that this thread has made, on any device.
  static std::int64_t launches_of_thread();

  /// From now on, adds to `missing` each kernel that this launcher uses and `other` does not have.
  void list_missing(Launcher& other, std::vector<Compilation>& missing) { listing_ = {&other, &missing}; }

  /// The estimated memory of the cached kernels.
  std::size_t cached_bytes() const;
  void clear_caches();

 private:
  /// Owns the objects that a cache key points to, so that their addresses cannot be reused.
  struct Referents {
    std::vector<std::shared_ptr<const void>> owners;
    std::size_t bytes = 0;
  };

  struct Compiled {
    ~Compiled();

    std::unique_ptr<Kernel> kernel;
    Referents referents;
    std::atomic<bool> is_logged{false};
    /// Set if the kernel must outlive its queued launches.
    Driver* driver_to_await = nullptr;
  };

  struct GridKey {
    std::size_t op;
    std::vector<std::int64_t> constants;
    GridSignature signature;

    friend bool operator==(const GridKey&, const GridKey&) = default;
  };

  struct ListedKey {
    std::string_view kind;
    std::vector<std::int64_t> numbers;
    std::vector<ir::NestRef> nests;

    friend bool operator==(const ListedKey&, const ListedKey&) = default;
  };

  static Referents referents_of(const ListedKey& /*key*/) { return {}; }
  static Referents referents_of(std::span<const Schedule> schedules);
  static Referents referents_of(const Schedule& schedule) { return referents_of({&schedule, 1}); }
  static Referents referents_of(const GridKey& /*key*/) { return {}; }
  static Referents referents_of(const kernel::Variant& variant);

  /// The kernel under `key`, compiled from `build()` if it is new.
  template <class Key, class Build>
  std::shared_ptr<const Compiled> kernel_for(DeviceCache<Key, Compiled> Launcher::* cache, const Key& key,
                                             std::size_t hash, const Build& build);

  /// `kernel_for` after a miss.
  template <class Key>
  std::shared_ptr<Compiled> compile(DeviceCache<Key, Compiled> Launcher::* cache, const Key& key,
                                    std::size_t hash, const std::function<ir::DeviceProgram()>& build);
  /// The lock that a thread holds while it compiles a kernel with this hash, so that others wait for it.
  std::shared_ptr<Mutex> lock_for(std::size_t hash);

  void launch_scheduled(const NestLaunch& nest);
  void launch_batches(std::span<const NestLaunch> nests);
  void launch_kernel(const Compiled& compiled, std::int64_t workgroups, std::span<const Binding> buffers,
                     std::span<const ir::Word> arguments);

  Driver& driver_;
  const DeviceTraits& traits_;
  MemoryPool& pool_;
  std::atomic<std::int64_t> launches_{0};
  struct {
    Launcher* other = nullptr;
    std::vector<Compilation>* missing = nullptr;
  } listing_;
  Mutex compiling_mutex_;
  std::unordered_map<std::size_t, std::weak_ptr<Mutex>> compiling_;
  // Separate caches, so that a user's kernel that is rebuilt with new constants cannot evict a model's.
  DeviceCache<Schedule, Compiled> nest_kernels_{std::size_t{256} << 20};
  DeviceCache<std::vector<Schedule>, Compiled> batch_kernels_{std::size_t{128} << 20};
  DeviceCache<GridKey, Compiled> grid_kernels_{std::size_t{64} << 20};
  DeviceCache<ListedKey, Compiled> listed_kernels_{std::size_t{128} << 20};
  DeviceCache<kernel::Variant, Compiled> user_kernels_{std::size_t{32} << 20};
};

}  // namespace kiln::detail::runtime
