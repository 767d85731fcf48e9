#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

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
  std::function<ir::Program(const GridSignature&)> lower;

  std::span<const ArrayRef> inputs;
  std::span<const ArrayRef> outputs;
  AxisOrder thread_axes;
};

/// Turns nests and programs into launches on a device. It keeps the compiled kernels and counts the launches.
class Launcher {
 public:
  Launcher(Driver& driver, const DeviceTraits& traits) : driver_(driver), traits_(traits) {}

  /// `scratch` supplies the memory for partial results.
  void launch(const NestLaunch& nest, MemoryPool& scratch);
  void launch(const GridLaunch& grid);

  /// Counts a launch that was made some other way.
  void count_launch() { launches_.fetch_add(1, std::memory_order_relaxed); }
  std::int64_t launches() const { return launches_.load(std::memory_order_relaxed); }

 private:
  struct GridKey {
    std::size_t op;
    std::vector<std::int64_t> constants;
    GridSignature signature;

    friend bool operator==(const GridKey&, const GridKey&) = default;
  };

  void launch_scheduled(const NestLaunch& nest);
  void launch_kernel(const Kernel& kernel, std::int64_t workgroups, std::span<std::byte* const> buffers,
                     std::span<const ir::Word> arguments);

  Driver& driver_;
  const DeviceTraits& traits_;
  std::atomic<std::int64_t> launches_{0};
  AppendOnlyMap<Schedule, std::unique_ptr<Kernel>> nest_kernels_;
  AppendOnlyMap<GridKey, std::unique_ptr<Kernel>, 256> grid_kernels_;
};

}  // namespace kiln::detail::runtime
