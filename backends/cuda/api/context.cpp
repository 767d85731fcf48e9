#include "cuda/api/context.hpp"

#include <algorithm>
#include <array>
#include <exception>
#include <utility>

#include "core/fail.hpp"
#include "platform/host.hpp"

namespace kiln::detail::cuda {
namespace {

/// The context is never released: that would destroy it under the libraries that keep state in it.
CUcontext retain_primary_context(const Gpu& gpu) {
  CUcontext context = nullptr;
  check(api().cuDevicePrimaryCtxRetain(&context, gpu.handle), "create a context");
  return context;
}

Owned<CUevent> create_event() {
  CUevent event = nullptr;
  check(api().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "create an event");
  return {event, api().cuEventDestroy};
}

Owned<CUgraphExec> instantiate(CUgraph graph) {
  CUgraphExec executable = nullptr;
  check(api().cuGraphInstantiateWithFlags(&executable, graph, 0), "instantiate a graph");
  return {executable, api().cuGraphExecDestroy};
}

bool try_release(runtime::LaunchGate& gate) noexcept {
  try {
    gate.release();
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

class Graph final : public runtime::CommandGraph {
 public:
  Graph(const PrimaryContext& context, CUgraph graph) : context_(context), executable_(instantiate(graph)) {}

  void launch() const override {
    context_.refuse_while_recording("launch a graph");
    const PrimaryContext::Scope scope(context_);
    const std::lock_guard lock(mutex_);
    check(api().cuGraphLaunch(executable_.get(), context_.main_stream()), "launch a graph");
  }

 private:
  const PrimaryContext& context_;
  Owned<CUgraphExec> executable_;
  /// Unlike streams, CUDA's graph objects are not thread-safe.
  mutable Mutex mutex_;
};

}  // namespace

std::optional<Target> Gpu::target() const { return poses_as_earlier ? Target{sm, true} : target_for(sm); }

Gpu Gpu::query(int index) {
  Gpu gpu{.index = index};
  check(api().cuDeviceGet(&gpu.handle, index), "find a GPU");
  const auto attribute = [&](CUdevice_attribute name) {
    int value = 0;
    check(api().cuDeviceGetAttribute(&value, name, gpu.handle), "query a GPU");
    return value;
  };
  gpu.sm = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
           attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  gpu.multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  gpu.threads_per_multiprocessor = attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
  gpu.shared_bytes_per_block = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  check(api().cuDeviceTotalMem(&gpu.memory_bytes, gpu.handle), "query a GPU's memory");
  std::array<char, 256> name{};
  check(api().cuDeviceGetName(name.data(), name.size(), gpu.handle), "query a GPU's name");
  gpu.name = name.data();
  if (const std::string asked = environment_variable("KILN_CUDA_ARCH"); !asked.empty()) {
    constexpr std::array<std::string_view, 4> earlier = {"75", "80", "86", "89"};
    if (std::ranges::count(earlier, asked) == 0)
      fail("KILN_CUDA_ARCH: expected 75, 80, 86 or 89, got '{}'", asked);
    if (const int sm = std::stoi(asked); sm < gpu.sm) {
      gpu.sm = sm;
      gpu.poses_as_earlier = true;
      gpu.name += fmt::format(" as sm_{}", sm);
    }
  }
  gpu.can_start_early = gpu.sm >= 90 && driver_version() >= std::pair(12, 3);
  return gpu;
}

PrimaryContext::Scope::Scope(const PrimaryContext& context) {
  CUcontext current = nullptr;
  check(api().cuCtxGetCurrent(&current), "query the current context");
  if (current == context.handle_) return;
  check(api().cuCtxPushCurrent(context.handle_), "make a context current");
  // CUDA's runtime gives a thread that has no context that of GPU 0, so leaving that one in place changes
  // nothing for the application and spares later calls the switch.
  restores_ = current != nullptr || context.gpu_.index != 0;
}

PrimaryContext::Scope::~Scope() {
  CUcontext popped = nullptr;
  if (restores_) api().cuCtxPopCurrent(&popped);
}

PrimaryContext::PrimaryContext(int index, std::optional<CUstream> adopted)
    : gpu_(Gpu::query(index)),
      handle_(retain_primary_context(gpu_)),
      own_stream_(adopted ? Owned<CUstream>(nullptr, nullptr) : create_stream()),
      main_stream_(adopted ? checked(*adopted) : own_stream_.get()),
      capture_stream_(create_stream()),
      side_stream_(create_stream()) {}

Owned<CUstream> PrimaryContext::create_stream(Priority priority) const {
  const Scope scope(*this);
  CUstream stream = nullptr;
  check(api().cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, static_cast<int>(priority)),
        "create a stream");
  return {stream, api().cuStreamDestroy};
}

CUstream PrimaryContext::checked(CUstream adopted) const {
  // The memory pool reuses blocks in stream order, which needs one order for all threads' work.
  if (adopted == CU_STREAM_PER_THREAD)
    fail("Cuda::adopt: expected one stream for all threads, got the per-thread default stream");
  const Scope scope(*this);
  CUcontext owner = nullptr;
  check(api().cuStreamGetCtx(adopted, &owner), "query the application's stream");
  if (owner != handle_)
    fail("Cuda::adopt: expected a stream of the primary context of cuda:{}, got one of another", gpu_.index);
  return adopted;
}

bool PrimaryContext::can_read(const std::byte* address, std::size_t bytes) const {
  const Scope scope(*this);
  const auto is_mapped = [](const std::byte* byte) {
    CUdeviceptr mapped = 0;
    return api().cuPointerGetAttribute(&mapped, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, device_pointer(byte)) ==
               CUDA_SUCCESS &&
           mapped == device_pointer(byte);
  };
  return is_mapped(address) && is_mapped(address + (bytes - 1));
}

void PrimaryContext::refuse_while_recording(std::string_view action) const {
  if (is_recording()) fail("cuda:{}: cannot {} while launches are being recorded", gpu_.index, action);
}

std::unique_ptr<runtime::CommandGraph> PrimaryContext::record(const std::function<void()>& work) {
  refuse_while_recording("start a recording");
  const runtime::LaunchGate::Pause pause(gate_);
  return make_graph(work);
}

void PrimaryContext::record_branches(const std::function<void()>& main, const std::function<void()>& side,
                                     const std::function<void()>& more) {
  Event fork;
  fork.record(capture_stream());
  main();
  check(api().cuStreamWaitEvent(side_stream_.get(), fork.handle(), 0), "branch a graph");
  const auto join = [&] {
    is_aside_ = false;
    Event end;
    end.record(side_stream_.get());
    check(api().cuStreamWaitEvent(capture_stream(), end.handle(), 0), "join a graph's branches");
  };
  is_aside_ = true;
  try {
    side();
    is_aside_ = false;
    more();
  } catch (...) {
    // A capture can end only once its streams are joined.
    join();
    throw;
  }
  join();
}

std::unique_ptr<runtime::CommandGraph> PrimaryContext::make_graph(const std::function<void()>& work) {
  const Scope scope(*this);
  return std::make_unique<Graph>(*this, capture(work).get());
}

Owned<CUgraph> PrimaryContext::capture(const std::function<void()>& work) {
  const std::lock_guard lock(capture_mutex_);
  // The stricter modes forbid allocating, and the strictest forbids it to other threads too.
  check(api().cuStreamBeginCapture(capture_stream(), CU_STREAM_CAPTURE_MODE_RELAXED), "start a recording");
  recorder_ = std::this_thread::get_id();
  std::exception_ptr failure;
  try {
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  recorder_ = std::thread::id();

  CUgraph captured = nullptr;
  const CUresult result = api().cuStreamEndCapture(capture_stream(), &captured);
  Owned<CUgraph> graph(captured, api().cuGraphDestroy);
  if (failure) std::rethrow_exception(failure);
  check(result, "record launches");
  return graph;
}

void PrimaryContext::wait() const {
  const Scope scope(*this);
  check(api().cuStreamSynchronize(main_stream()), "finish the queued work");
}

void PrimaryContext::free_when_idle(const std::function<void()>& free) const noexcept {
  if (try_release(gate_)) free_after_stream(free);
}

void PrimaryContext::free_after_stream(const std::function<void()>& free) const noexcept {
  if (api().cuCtxPushCurrent(handle_) != CUDA_SUCCESS) return;
  if (api().cuStreamSynchronize(main_stream_) == CUDA_SUCCESS) free();
  CUcontext popped = nullptr;
  api().cuCtxPopCurrent(&popped);
}

void PrimaryContext::unload_when_idle(const std::function<void()>& unload) const noexcept {
  // The gate takes the capture lock too, so it is emptied first.
  if (!try_release(gate_)) return;
  std::unique_lock lock(capture_mutex_, std::defer_lock);
  if (!is_recording()) lock.lock();
  free_after_stream(unload);
}

Event::Event() : handle_(create_event()) {}

void Event::record(CUstream stream) { check(api().cuEventRecord(handle_.get(), stream), "record an event"); }

bool Event::is_reached() const {
  const CUresult result = api().cuEventQuery(handle_.get());
  if (result == CUDA_ERROR_NOT_READY) return false;
  check(result, "finish the queued work");
  return true;
}

void Event::wait() const { check(api().cuEventSynchronize(handle_.get()), "finish the queued work"); }

}  // namespace kiln::detail::cuda
