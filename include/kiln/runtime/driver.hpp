#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kiln/ir/device_program.hpp"
#include "kiln/ops/descriptors.hpp"
#include "kiln/runtime/stats.hpp"

namespace kiln {
namespace detail {
struct NestLaunch;
namespace runtime {
class FabricPort;
}  // namespace runtime
}  // namespace detail

/// What Kiln needs to know about a device to run ops on it.
struct DeviceTraits {
  /// The device's name in messages: "cpu", "cuda:0".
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
  /// Whether the driver obeys `DeviceProgram::in_order`. If not, deterministic mode refuses such programs.
  bool runs_in_order = false;
  /// The most threads that the engine may give a workgroup: a power of two, at least 256.
  int largest_workgroup = 256;
  /// Whether programs may compute in f64. If not, Kiln sends such a program only for an f64 tensor.
  bool has_f64 = true;
  /// Whether a `Driver::Kernel` may be destroyed while its launches are queued. If not, Kiln waits first.
  bool defers_kernel_release = false;
  /// Whether `run` obeys `Matmul::triangle`. If not, it gets a plain product, which a second launch repairs.
  bool takes_triangles = false;
  /// Whether the driver obeys `DeviceProgram::batches_loads`, so that such programs may use more registers.
  bool grants_registers = false;
  /// The workgroup memory that each of two workgroups on a multiprocessor can have. Long rows are cached in
  /// it.
  std::size_t workgroup_memory_bytes = 0;
};

/// All that a device must supply: memory, copies and "launch this program". An `EngineBackend` builds every
/// op from these three. The functions that have a default are optional hooks for faster paths.
///
/// Work runs in the order of the calls, so memory may be reused as soon as its last launch has been queued.
/// Any function may be called from several threads at once. Kiln adds offsets to the device's addresses, but
/// never reads through them.
class Driver {
 public:
  using Binding = ir::Binding;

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

  /// An event that marks the end of the work queued before its creation.
  class Completion {
   public:
    virtual ~Completion() = default;
    /// Polls the event without blocking.
    virtual bool is_reached() const = 0;
    virtual void wait() const = 0;
  };

  /// A tensor in the device's memory.
  struct View {
    /// The address of the first element.
    std::byte* address;
    TensorSpec spec;
    /// In elements, and never negative.
    Shape strides;
  };

  /// One of the kernels that can run a call. The autotuner times them against each other.
  struct Candidate {
    /// "family" or "family/variant", as `force_candidate` takes it.
    std::string name;
    /// Queues the work, or throws an `Error`. The tuner caches this function, and any thread may call it for
    /// a later call with the same op, shapes, strides and alignments.
    std::function<void(std::span<const View> inputs, const View& result, std::byte* workspace)> run;
    std::size_t workspace_bytes = 0;
  };

  /// One call that is offered to `run`. An `order` lists a tensor's axes from the largest stride to the
  /// smallest, such as {0, 2, 3, 1} for channels-last.
  class Job {
   public:
    virtual const ops::Call& call() const = 0;
    /// The inputs may have any strides. No input or result is empty.
    virtual std::vector<View> inputs() const = 0;
    /// Replaces an input by a copy, unless it has `dtype` and is dense in `order`.
    virtual View densify(std::size_t input, const Axes& order, DType dtype) = 0;
    /// Memory for the launches of this job.
    virtual std::byte* scratch(std::size_t bytes) = 0;
    /// Uninitialised memory for the next of the call's results.
    virtual View add_result(const Axes& order) = 0;
    /// Computes the one result of a `TunedOp` with the fastest candidate, or returns false to fall back to
    /// the general kernel. `list` is called once for each problem, and returns the most promising first.
    virtual bool tune(const Axes& order, const std::function<std::vector<Candidate>()>& list) = 0;

   protected:
    ~Job() = default;
  };

  virtual ~Driver() = default;

  /// The engine calls this once, when it starts.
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

  struct Download {
    const std::byte* source;
    std::span<std::byte> target;
  };
  /// Together they have at most `most_bytes_together`. A driver can override this to wait only once.
  virtual void download_together(std::span<const Download> downloads) {
    for (const auto& [source, target] : downloads) download(source, target);
  }
  static constexpr std::size_t most_bytes_together = std::size_t{128} << 10;

  /// Kiln caches the result, so this is called about once for each program. Kiln destroys a kernel only when
  /// the work and the graphs that use it have ended.
  virtual std::unique_ptr<Kernel> compile(const ir::DeviceProgram& program) = 0;

  /// Whether the driver has code of its own for this call. It is asked about matrix products, convolutions,
  /// poolings, scans, sorts and composite ops, unless an input or a result is empty. A product that it
  /// declines is offered again without its activation, and then without its addend.
  virtual bool overrides(const ops::Call& /*call*/, std::span<const View> /*inputs*/) const { return false; }
  /// Queues a call that `overrides` accepted. The results are row-major and uninitialised.
  virtual void run_override(const ops::Call& /*call*/, std::span<const View> /*inputs*/,
                            std::span<const View> /*results*/) {}

  /// The full form of `overrides` and `run_override`, for a driver that chooses layouts or has several
  /// candidates. Returns false to decline. It is also offered gathers and scatters, and must decline any
  /// whose indices may be out of range.
  virtual bool run(Job& job);

  /// Whether `Fusion` is to queue this composite op whole, for the driver to run. Otherwise it fuses the op's
  /// definition with the ops around it.
  virtual bool takes_whole(const ops::Composite& /*op*/,
                           std::span<const TensorSpec* const> /*inputs*/) const {
    return false;
  }

  /// The multiply-adds below which the autotuner takes the first candidate untimed.
  virtual double least_timed_work() const { return 1 << 22; }
  /// Returns a function that queues `work` with the least host overhead, so that timing it measures the
  /// device. Throws an `Error` if the work could not be recorded in a command graph.
  virtual std::function<void()> batch(const std::function<void()>& work) { return work; }

  /// Records the launches that `work` makes on this thread without running them. `work` repeats calls that
  /// ran before, and neither copies from or to the host nor waits; it may allocate. Other threads go on using
  /// the device meanwhile.
  virtual std::unique_ptr<CommandGraph> record(const std::function<void()>& /*work*/) { return nullptr; }
  /// Whether this thread is inside `record`, where the autotuner can time nothing.
  virtual bool is_recording() const { return false; }

  /// Calls `work`, which makes many launches. The driver may hold them back and submit them together, as long
  /// as the device sees all work in the order of the calls, and sees these by the time that this returns.
  virtual void run_together(const std::function<void()>& work) { work(); }

  /// Starts the queued work, without waiting. Called at the end of an optimizer step.
  virtual void flush() {}
  /// Starts the queued work and returns an event for its end, or null if it has already ended.
  virtual std::unique_ptr<Completion> mark_completion() {
    sync();
    return nullptr;
  }

  /// Whether kernels can read this application-owned memory, so that `from_blob` may wrap it.
  virtual bool can_read(const std::byte* /*address*/, std::size_t /*bytes*/) const { return false; }

  /// How many programs `compile` really compiled, as opposed to loaded from a cache or interpreted.
  virtual std::int64_t compilations() const { return 0; }
  /// Fills in the counters that only the driver can keep.
  virtual void add_counters(Stats& /*stats*/) const {}
  /// The text that `compile` would compile, for the user to read. Empty if there is none.
  virtual std::string source_of(const ir::DeviceProgram& /*program*/) const { return {}; }

  // The functions below use internal types, which may change in any release.

  /// Runs independent nests by the device's own loops, or returns false to have them scheduled into programs.
  virtual bool run_nests(const detail::NestLaunch* /*launches*/, std::size_t /*count*/) { return false; }
  /// About how many parts to split each row of a reducing nest into, to fill the device. The default suits
  /// scheduled programs.
  virtual std::int64_t row_parts(const detail::NestLaunch& launch, const DeviceTraits& traits) const;
  /// The device's interface for direct collectives, or null if they must go through the host.
  virtual const detail::runtime::FabricPort* fabric_port() { return nullptr; }
};

}  // namespace kiln
