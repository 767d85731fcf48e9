#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "ir/program.hpp"
#include "kiln/runtime/stats.hpp"
#include "runtime/array.hpp"
#include "runtime/nest_launch.hpp"

namespace kiln::detail::runtime {

class Engine;

/// The memory behind one of a program's buffers.
struct Binding {
  std::byte* address;
  /// All that the launch may touch from `address` on, so that a driver can tell which launches conflict.
  std::size_t bytes;
};

/// A compiled `ir::Program`.
class Kernel {
 public:
  virtual ~Kernel() = default;

  /// Queues `workgroups` workgroups, from 1 to 2^31 - 1.
  virtual void launch(std::int64_t workgroups, std::span<const Binding> buffers,
                      std::span<const ir::Word> arguments) const = 0;
};

/// Launches that were recorded with their addresses, and that are queued again as a whole.
class CommandGraph {
 public:
  virtual ~CommandGraph() = default;
  virtual void launch() const = 0;
};

/// What the shared code needs to know about a device.
struct DeviceTraits {
  /// As in messages: "cpu", "cuda:0".
  std::string name;
  /// The device's memory. A larger request is refused without asking the device.
  std::size_t memory_bytes = 0;
  /// Whether work has ended when its call returns.
  bool synchronous = false;
  /// The threads that `shuffle_xor` can reach: a power of two, 1 if the device has no such instruction.
  int subgroup_size = 1;
  /// About how many threads the device runs at once.
  std::int64_t resident_threads = 1;
  /// Whether the driver implements `record`.
  bool records_graphs = false;
  /// The product's name: "NVIDIA H100 80GB HBM3".
  std::string hardware = {};
  /// Whether each buffer gets a `Driver::allocate` of its own, instead of a part of a large one.
  bool exclusive_buffers = false;
};

/// All that a device must supply: memory, copies and "launch this program". The `Engine` builds every op from
/// those; the functions with a default are where a device does better.
///
/// Work runs in the order of the calls, so memory may be reused as soon as its last launch has been queued.
/// Any function may be called from several threads at once.
class Driver {
 public:
  virtual ~Driver() = default;

  virtual DeviceTraits traits() const = 0;

  /// Memory aligned to 256 bytes, or null if the device has too little. The pool asks for large pieces.
  virtual std::byte* allocate(std::size_t bytes) = 0;
  /// Queued work may still be using the memory.
  virtual void release(std::byte* address, std::size_t bytes) noexcept = 0;

  /// The source may be changed as soon as this returns.
  virtual void upload(std::span<const std::byte> source, std::byte* target) = 0;
  /// Waits for the work queued so far.
  virtual void download(const std::byte* source, std::span<std::byte> target) = 0;
  virtual void sync() = 0;
  /// Starts the queued work, without waiting. Called at the end of an optimizer step.
  virtual void flush() {}

  /// The engine keeps the result, so this is called about once for each program.
  virtual std::unique_ptr<Kernel> compile(const ir::Program& program) = 0;

  /// How many programs `compile` really compiled, as opposed to loaded from a cache or interpreted.
  virtual std::int64_t compilations() const { return 0; }
  /// Fills in the counters that only the driver can keep.
  virtual void add_counters(Stats& /*stats*/) const {}

  /// The text that `compile` would compile, for the user to read. Empty if there is none.
  virtual std::string source_of(const ir::Program& /*program*/) const { return {}; }

  /// Runs independent nests by the device's own means, or returns false to have them scheduled into a
  /// program.
  virtual bool run_nests(std::span<const NestLaunch> /*launches*/) { return false; }

  /// Into about how many parts to cut the rows of a reducing nest so that the device has enough to do at
  /// once. The engine combines the parts. The default suits scheduled programs.
  virtual std::int64_t row_parts(const NestLaunch& launch, const DeviceTraits& traits) const;

  /// Runs a matrix product, a convolution, a pooling or an op that has a definition with tuned code, or
  /// returns no results to have it run the general way. The inputs may have any strides, and neither they nor
  /// the results are empty. The results come from `engine.allocate`, in the layout that suits the device.
  virtual Arrays run_tuned(Engine& /*engine*/, const ops::Call& /*call*/,
                           std::span<const ArrayRef> /*inputs*/) {
    return {};
  }

  /// Records the launches that `work` makes on this thread without running them. `work` repeats calls that
  /// ran before, and neither copies from or to the host nor waits; it may allocate. Other threads go on using
  /// the device meanwhile.
  virtual std::unique_ptr<CommandGraph> record(const std::function<void()>& /*work*/) { return nullptr; }
};

}  // namespace kiln::detail::runtime
