#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "ir/device_program.hpp"
#include "kiln/runtime/driver.hpp"
#include "runtime/array.hpp"
#include "runtime/candidate.hpp"
#include "runtime/nest_launch.hpp"

namespace kiln::detail::runtime {

class Engine;
class FabricPort;

using kiln::DeviceTraits;
using Binding = kiln::Driver::Binding;
using Kernel = kiln::Driver::Kernel;
using CommandGraph = kiln::Driver::CommandGraph;
using Completion = kiln::Driver::Completion;

/// The public driver, and what only Kiln's own may override because it involves the engine's types.
class Driver : public kiln::Driver {
 public:
  /// Runs independent nests by the device's own means, or returns false to have them scheduled into a
  /// program.
  virtual bool run_nests(std::span<const NestLaunch> /*launches*/) { return false; }

  /// Into about how many parts to cut the rows of a reducing nest so that the device has enough to do at
  /// once. The engine combines the parts. The default suits scheduled programs.
  virtual std::int64_t row_parts(const NestLaunch& launch, const DeviceTraits& traits) const;

  /// Runs a matrix product, a convolution, a pooling, an op along an axis or an op that has a definition with
  /// tuned code, or returns no results to have it run the general way. The inputs may have any strides, and
  /// neither they nor the results are empty. The results come from `engine.allocate`, in the layout that
  /// suits the device. An indexing op must be declined if an index may be out of range, since only the
  /// general way reports it.
  virtual Arrays run_tuned(Engine& /*engine*/, const ops::Call& /*call*/,
                           std::span<const ArrayRef> /*inputs*/) {
    return {};
  }

  /// Whether `run_tuned` takes this composite op, which `Fusion` then queues whole. It must not depend on
  /// strides.
  virtual bool runs_whole(const ops::Call& /*call*/, std::span<const TensorSpec> /*inputs*/) const {
    return false;
  }

  /// The device's own kernels for a linear recurrence, which compete with the chunks of its definition.
  virtual Candidates recurrence_kernels(const Operands& /*operands*/) { return {}; }

  /// Null if the device reaches those of other processes only through the host.
  virtual const FabricPort* fabric_port() { return nullptr; }

  /// About the memory that the device's runtime spends on a kernel of so many statements.
  virtual std::size_t kernel_bytes(std::size_t statements) const {
    return (std::size_t{32} << 10) + 256 * statements;
  }

  // What the `Tuner` needs to know.

  /// Whether this thread is inside `record`.
  virtual bool is_recording() const { return false; }

  /// The multiply-adds below which no problem is timed.
  virtual double least_timed_work() const { return 1 << 22; }

  /// What queues `work` again and again at the least cost to the host, so that timing it times the device.
  /// Throws an `Error` if the work could not be part of a recording.
  virtual std::function<void()> batch(const std::function<void()>& work) { return work; }
};

}  // namespace kiln::detail::runtime
