#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "core/fork.hpp"
#include "kiln/ops/executor.hpp"
#include "kiln/runtime/stats.hpp"
#include "runtime/array.hpp"
#include "runtime/driver.hpp"
#include "runtime/faults/fault_log.hpp"
#include "runtime/launcher.hpp"
#include "runtime/memory/releases.hpp"
#include "runtime/profile/profiler.hpp"
#include "runtime/tuning/tuner.hpp"

namespace kiln::detail::runtime {

class Trace;

/// Runs every op on one device through its `Driver`. Its handles are `Array`s.
class Engine final : public Executor {
 public:
  explicit Engine(std::unique_ptr<Driver> driver);

  std::string name() const override { return traits_.name; }
  ops::Handle upload(const TensorSpec& spec, std::span<const std::byte> source) override;
  void download(const ops::Handle& handle, std::span<std::byte> target) override;
  void sync() override;
  void flush() override;
  bool has_f64() override { return traits_.has_f64; }
  bool is_synchronous() override { return traits_.synchronous; }
  /// If a nest or a matmul throws, the inputs that were not overwritten are restored to `inputs`.
  Handles run(const ops::Call& call, std::span<ops::Handle> inputs) override;

  Stats stats() const;

  /// Whether this process is a child of `fork` and cannot use the device. A synchronous device stays usable.
  bool is_lost_to_fork() const { return !traits_.synchronous && origin_.is_inherited(); }

  // Building blocks for both the general kernels and a driver's tuned ones.

  /// Uninitialised memory. Throws `OutOfMemory`.
  Ref<Allocation> allocate(std::size_t bytes) {
    require_device();
    return pool_.allocate(bytes);
  }
  ArrayRef allocate(const TensorSpec& spec, const AxisOrder& order);

  /// `array` itself if it has `dtype` and is dense in `order`, else a copy that does.
  ArrayRef densify(ArrayRef array, const AxisOrder& order, DType dtype);

  /// Writes `source`, broadcast and converted, over the elements of `target`.
  void copy(const Array& source, const Array& target);

  /// A dense copy that is laid out like `array`.
  ArrayRef clone(const Array& array);

  void count_graph_launch(std::int64_t kernels);

  /// Notes the driver's count of compilations, and returns the count that the last call noted.
  std::int64_t mark_compilations() { return marked_compilations_.exchange(driver_->compilations()); }

  const DeviceTraits& traits() const { return traits_; }
  MemoryPool& pool() { return pool_; }
  Driver& driver() { return *driver_; }
  Launcher& launcher() { return launcher_; }
  FaultLog& faults() { return faults_; }
  Releases& releases() { return releases_; }
  Tuner& tuner() { return tuner_; }
  Profiler& profiler() { return profiler_; }

 private:
  void require_device() const {
    if (is_lost_to_fork()) refuse_inherited_device(traits_.name.c_str());
  }
  Arrays run_on_arrays(const ops::Call& call, std::span<ops::Handle> inputs);
  Arrays run_and_trace(Trace& trace, const ops::Call& call, std::span<ops::Handle> inputs);

  Origin origin_;
  std::unique_ptr<Driver> driver_;
  DeviceTraits traits_;
  MemoryPool pool_;
  FaultLog faults_;
  Launcher launcher_;
  Releases releases_{*driver_};
  Tuner tuner_{DiskCache::for_user("tuning")};
  Profiler profiler_{*driver_};
  std::atomic<std::int64_t> graphs_launched_{0};
  std::atomic<std::int64_t> marked_compilations_{0};
};

}  // namespace kiln::detail::runtime
