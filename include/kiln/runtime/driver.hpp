#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "kiln/ir/device_program.hpp"
#include "kiln/ops/descriptors.hpp"
#include "kiln/runtime/stats.hpp"

namespace kiln {

/// What Kiln needs to know about a device to run ops on it.
struct DeviceTraits {
  /// As in messages: "cpu", "cuda:0".
  std::string name;
  /// The device's memory. A larger request is refused without asking the device.
  std::size_t memory_bytes = 0;
  /// Whether the memory is the host's and work has ended when its call returns.
  bool synchronous = false;
  /// The threads that `shuffle_xor` can reach: a power of two. With 1, no program has that statement.
  int subgroup_size = 1;
  /// About how many threads the device runs at once. Long reductions are cut into parts to fill them.
  std::int64_t resident_threads = 1;
  /// Whether the driver implements `record`.
  bool records_graphs = false;
  /// The product's name: "NVIDIA H100 80GB HBM3".
  std::string hardware = {};
  /// Whether each buffer gets a `Driver::allocate` of its own, instead of a part of a large one.
  bool exclusive_buffers = false;
  /// Whether the driver obeys `DeviceProgram::in_order`. If not, `set_deterministic` refuses what needs it.
  bool runs_in_order = false;
  /// The most threads that the engine may give a workgroup: a power of two, at least 256.
  int largest_workgroup = 256;
  /// Whether programs may compute in f64. If not, Kiln sends such a program only for an f64 tensor.
  bool has_f64 = true;
};

/// All that a device must supply: memory, copies and "launch this program". An `EngineBackend` builds every
/// op from those; the functions with a default are where a device does better.
///
/// Work runs in the order of the calls, so memory may be reused as soon as its last launch has been queued.
/// Any function may be called from several threads at once. Kiln adds offsets to the device's addresses, but
/// never reads through them.
class Driver {
 public:
  /// The memory behind one of a program's buffers.
  struct Binding {
    std::byte* address;
    /// All that the launch may touch from `address` on, so that a driver can tell which launches conflict.
    std::size_t bytes;
  };

  /// A compiled `ir::DeviceProgram`.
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

  /// The end of the work that had been queued when it was made.
  class Completion {
   public:
    virtual ~Completion() = default;
    /// Does not wait.
    virtual bool is_reached() const = 0;
    virtual void wait() const = 0;
  };

  /// A tensor in the device's memory.
  struct View {
    /// Of the first element.
    std::byte* address;
    TensorSpec spec;
    /// In elements, and never negative.
    Shape strides;
  };

  virtual ~Driver() = default;

  /// Called once.
  virtual DeviceTraits traits() const = 0;

  /// Memory aligned to 256 bytes, or null if the device has too little. Kiln pools it.
  virtual std::byte* allocate(std::size_t bytes) = 0;
  /// Queued work may still be using the memory.
  virtual void release(std::byte* address, std::size_t bytes) noexcept = 0;

  /// The source may be changed as soon as this returns.
  virtual void upload(std::span<const std::byte> source, std::byte* target) = 0;
  /// Waits for the work queued so far.
  virtual void download(const std::byte* source, std::span<std::byte> target) = 0;
  /// Waits for the work queued so far.
  virtual void sync() = 0;

  /// Kiln caches the result, so this is called about once for each program. It destroys a kernel only when
  /// the work and the graphs that use it have ended.
  virtual std::unique_ptr<Kernel> compile(const ir::DeviceProgram& program) = 0;

  /// Whether the driver has code of its own for this call. It is asked about matrix products, convolutions,
  /// poolings, scans, sorts and composite ops, unless an input or a result is empty. A product that it
  /// declines is offered again without its activation, and then without its addend.
  virtual bool overrides(const ops::Call& /*call*/, std::span<const View> /*inputs*/) const { return false; }
  /// Queues a call that `overrides` accepted. The results are row-major and uninitialised.
  virtual void run_override(const ops::Call& /*call*/, std::span<const View> /*inputs*/,
                            std::span<const View> /*results*/) {}

  /// Records the launches that `work` makes on this thread without running them. `work` repeats calls that
  /// ran before, and neither copies from or to the host nor waits; it may allocate. Other threads go on using
  /// the device meanwhile.
  virtual std::unique_ptr<CommandGraph> record(const std::function<void()>& /*work*/) { return nullptr; }

  /// Starts the queued work, without waiting. Called at the end of an optimizer step.
  virtual void flush() {}
  /// Starts the queued work and marks its end. Null says that it has ended.
  virtual std::unique_ptr<Completion> mark_completion() {
    sync();
    return nullptr;
  }

  /// Whether kernels can read this memory of the application's, so that `from_blob` may wrap it.
  virtual bool can_read(const std::byte* /*address*/, std::size_t /*bytes*/) const { return false; }

  /// How many programs `compile` really compiled, as opposed to loaded from a cache or interpreted.
  virtual std::int64_t compilations() const { return 0; }
  /// Fills in the counters that only the driver can keep.
  virtual void add_counters(Stats& /*stats*/) const {}
  /// The text that `compile` would compile, for the user to read. Empty if there is none.
  virtual std::string source_of(const ir::DeviceProgram& /*program*/) const { return {}; }
};

}  // namespace kiln
