#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

#include "core/fork.hpp"
#include "cuda/api/libraries.hpp"
#include "cuda/compile/compiler.hpp"
#include "runtime/driver.hpp"
#include "runtime/graph/launch_gate.hpp"

namespace kiln::detail::cuda {

inline constexpr int warp_size = 32;

/// What the driver tells about a GPU without creating a context on it.
struct Gpu {
  int index = 0;
  CUdevice handle = 0;
  /// The compute capability without its dot, such as 90, or an earlier one that `KILN_CUDA_ARCH` asks for.
  int sm = 0;
  bool poses_as_earlier = false;
  int multiprocessors = 0;
  int threads_per_multiprocessor = 0;
  int shared_bytes_per_block = 0;
  std::size_t memory_bytes = 0;
  std::string name = {};
  /// Whether programmatic dependent launch is available, in CUDA graphs too.
  bool can_start_early = false;

  /// Returns the architecture to compile for, or nothing if the GPU is too old.
  std::optional<Target> target() const;

  static Gpu query(int index);
};

/// A GPU's primary context, which an application's own CUDA code shares, and the streams in it.
class PrimaryContext {
 public:
  /// Makes the context current on this thread while it lives. Nearly every call into CUDA needs one.
  class Scope {
   public:
    explicit Scope(const PrimaryContext& context);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    bool restores_ = false;
  };

  /// If the application's stream `adopted` is given, it becomes the main stream.
  explicit PrimaryContext(int index, std::optional<CUstream> adopted = {});

  const Gpu& gpu() const { return gpu_; }

  /// The stream on which all work runs. Asking for it submits the launches that the gate holds.
  CUstream main_stream() const {
    gate_.release();
    return main_stream_;
  }
  /// The stream that takes the launches of the thread inside `record`.
  CUstream capture_stream() const { return capture_stream_.get(); }
  /// Where this thread's launches go.
  CUstream stream() const {
    if (!is_recording()) return main_stream();
    return is_aside_ ? side_stream_.get() : capture_stream();
  }
  bool is_aside() const { return is_recording() && is_aside_; }

  /// Kernels and libraries' algorithms are launched through this.
  runtime::LaunchGate& gate() const { return gate_; }

  /// The blocks of a stream of high priority take the multiprocessors that become free.
  enum class Priority : std::int8_t { high = -1, usual = 0 };
  Owned<CUstream> create_stream(Priority priority = Priority::usual) const;

  /// Whether this thread is inside `record`.
  bool is_recording() const {
    return recorder_.load(std::memory_order_relaxed) == std::this_thread::get_id();
  }
  /// Throws an `Error` that says "cannot `action`" if this thread is inside `record`.
  void refuse_while_recording(std::string_view action) const;

  /// Captures the launches of `work` in a CUDA graph. One thread records at a time.
  std::unique_ptr<runtime::CommandGraph> record(const std::function<void()>& work);

  /// See `runtime::BranchingDriver`.
  void record_branches(const std::function<void()>& main, const std::function<void()>& side,
                       const std::function<void()>& more);

  /// Whether kernels can read all of this memory through this very address.
  bool can_read(const std::byte* address, std::size_t bytes) const;

  /// Waits for the main stream.
  void wait() const;

  /// Waits for the main stream, then calls `free` with the context current. It does nothing if the context
  /// has failed or the process is ending, when there is nothing left to free.
  void free_when_idle(const std::function<void()>& free) const noexcept;
  /// Like `free_when_idle`, for modules. Unloading one may synchronize the device, which would fail another
  /// thread's capture, so this waits for that to end.
  void unload_when_idle(const std::function<void()>& unload) const noexcept;

 private:
  CUstream checked(CUstream adopted) const;
  void free_after_stream(const std::function<void()>& free) const noexcept;
  std::unique_ptr<runtime::CommandGraph> make_graph(const std::function<void()>& work);
  Owned<CUgraph> capture(const std::function<void()>& work);

  Gpu gpu_;
  CUcontext handle_;
  /// Null if the main stream is the application's.
  Owned<CUstream> own_stream_;
  CUstream main_stream_;
  Owned<CUstream> capture_stream_;
  Owned<CUstream> side_stream_;
  mutable Mutex capture_mutex_;
  /// Whether the recording thread is in a side branch.
  bool is_aside_ = false;
  std::atomic<std::thread::id> recorder_;
  mutable runtime::LaunchGate gate_{[this](const auto& work) { return make_graph(work); }};
};

/// A point in a stream. Its functions need a `PrimaryContext::Scope`.
class Event {
 public:
  Event();

  CUevent handle() const { return handle_.get(); }

  void record(CUstream stream);
  bool is_reached() const;
  /// Returns at once if the event was never recorded.
  void wait() const;

 private:
  Owned<CUevent> handle_;
};

}  // namespace kiln::detail::cuda
