#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "kiln/ops/executor.hpp"
#include "kiln/runtime/stats.hpp"
#include "runtime/array.hpp"
#include "runtime/driver.hpp"
#include "runtime/faults.hpp"
#include "runtime/launcher.hpp"

namespace kiln::detail {
struct BoundNest;
}

namespace kiln::detail::runtime {

/// Runs every op on one device through its `Driver`. Its handles are `Array`s.
class Engine final : public Executor {
 public:
  explicit Engine(std::unique_ptr<Driver> driver);

  std::string name() const override { return traits_.name; }
  ops::Handle upload(const TensorSpec& spec, std::span<const std::byte> source) override;
  void download(const ops::Handle& handle, std::span<std::byte> target) override;
  void sync() override;
  Handles run(const ops::Call& call, std::span<ops::Handle> inputs) override;

  Stats stats() const;

  // What ops are built from, the general ones and a driver's tuned ones alike.

  /// Uninitialised memory. Throws `OutOfMemory`.
  Ref<Buffer> allocate(std::size_t bytes) { return pool_.allocate(bytes); }
  ArrayRef allocate(const TensorSpec& spec, const AxisOrder& order);

  /// `array` itself if it has `dtype` and is dense in `order`, else such a copy of it.
  ArrayRef densify(ArrayRef array, const AxisOrder& order, DType dtype);

  /// Writes `source`, broadcast and converted, over the elements of `target`.
  void copy(const Array& source, const Array& target);

  /// The nest's outputs, laid out like its inputs. An input that nothing else refers to may become one.
  Arrays run_nest(const BoundNest& bound, std::span<ArrayRef> inputs);

  Driver& driver() { return *driver_; }
  Launcher& launcher() { return launcher_; }
  FaultLog& faults() { return faults_; }

 private:
  std::unique_ptr<Driver> driver_;
  DeviceTraits traits_;
  MemoryPool pool_;
  FaultLog faults_;
  Launcher launcher_;
};

}  // namespace kiln::detail::runtime
