#include "kiln/cuda.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>
#include <mutex>

#include "core/fail.hpp"
#include "core/fork.hpp"
#include "cuda/api/context.hpp"
#include "cuda/api/libraries.hpp"
#include "cuda/api/nccl.hpp"
#include "cuda/compile/compiler.hpp"
#include "cuda/conv/cudnn.hpp"
#include "cuda/driver.hpp"
#include "kiln/core/immortal.hpp"
#include "runtime/about.hpp"
#include "runtime/engine.hpp"
#include "runtime/memory/borrow.hpp"

namespace kiln {
namespace detail::cuda {
namespace {

std::vector<CudaDevice> find_usable_devices() {
  int count = 0;
  check(api().cuDeviceGetCount(&count), "count the GPUs");
  if (count == 0) fail("cuda: the NVIDIA driver found no GPU");

  std::vector<CudaDevice> usable;
  for (int index = 0; index < count; ++index) {
    if (Gpu::query(index).target()) usable.push_back({index});
  }
  if (usable.empty()) {
    const int sm = Gpu::query(0).sm;
    fail("cuda: expected a GPU of compute capability 7.5 or later, got {}.{}", sm / 10, sm % 10);
  }
  return usable;
}

/// The usable GPUs, enumerated once, and their engines, each started on first use.
class Devices {
 public:
  Devices() {
    try {
      usable_ = find_usable_devices();
      engines_ = std::vector<std::atomic<runtime::Engine*>>(usable_.size());
    } catch (const Error& error) {
      why_none_ = error.what();
    }
  }

  const std::vector<CudaDevice>& usable() const {
    if (usable_.empty()) throw Error(why_none_);
    return usable_;
  }

  /// The `adopted` stream is used only if this call starts the device.
  runtime::Engine& engine(const CudaDevice& device, std::optional<CUstream> adopted = {}) {
    std::atomic<runtime::Engine*>& slot = engines_[position_of(device)];
    if (runtime::Engine* const started = slot.load(std::memory_order_acquire)) return *started;
    const std::lock_guard lock(mutex_);
    if (origin_.is_inherited()) refuse_inherited_device(Cuda::name(device).c_str());
    if (slot == nullptr) slot = new runtime::Engine(make_driver(device.index, adopted));
    return *slot;
  }

  /// Throws an `Error` if the device is not usable.
  std::size_t position_of(const CudaDevice& device) const {
    const auto found = std::ranges::find(usable(), device);
    if (found != usable_.end()) return found - usable_.begin();
    std::vector<std::string> names(usable_.size());
    std::ranges::transform(usable_, names.begin(), Cuda::name);
    fail("cuda: expected one of the devices {}, got {}", fmt::to_string(fmt::join(names, ", ")),
         Cuda::name(device));
  }

 private:
  std::vector<CudaDevice> usable_;
  std::string why_none_;
  Origin origin_;
  Mutex mutex_;
  std::vector<std::atomic<runtime::Engine*>> engines_;
};

Devices& all_devices() {
  static Immortal<Devices> devices;
  return *devices;
}

}  // namespace
}  // namespace detail::cuda

std::string Cuda::name(const Device& device) { return fmt::format("cuda:{}", device.index); }

std::vector<CudaDevice> Cuda::devices() { return detail::cuda::all_devices().usable(); }

DeviceInfo Cuda::info(const Device& device) {
  detail::cuda::all_devices().position_of(device);
  const auto gpu = detail::cuda::Gpu::query(device.index);
  return {gpu.name, gpu.memory_bytes};
}

void Cuda::adopt(const Device& device, CUstream_st* stream) {
  if (detail::cuda::stream_of(detail::cuda::all_devices().engine(device, stream).driver()) != stream) {
    detail::fail(
        "Cuda::adopt: {} already runs on another stream; hand the stream over before the device's first use",
        name(device));
  }
}

CUstream_st* Cuda::stream(const Device& device) {
  return detail::cuda::stream_of(kiln_engine(device).driver());
}

CUevent_st* Cuda::event(const Blob& blob) {
  const detail::runtime::SharedArray& shared = detail::runtime::SharedArray::of(blob);
  CUevent_st* const event = detail::cuda::event_of(shared.completion.get());
  if (event == nullptr)
    detail::fail("Cuda::event: expected a blob on a CUDA device, got one on {}", shared.engine.name());
  return event;
}

detail::runtime::Engine& Cuda::kiln_engine(const Device& device) {
  return detail::cuda::all_devices().engine(device);
}

}  // namespace kiln

namespace kiln::detail::cuda {
namespace {

/// cuBLASLt, cuDNN and NCCL give major * 10000 + minor * 100 + patch.
std::string dotted(std::size_t version) {
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

std::string driver_description() {
  const auto [major, minor] = driver_version();
  return fmt::format("for CUDA {}.{}", major, minor);
}

std::string compiler_version() {
  const auto [major, minor] = nvrtc_version();
  return fmt::format("{}.{}", major, minor);
}

std::string cublas_version() {
  return dotted(open_toolkit_library("cublasLt").function<std::size_t()>("cublasLtGetVersion")());
}

}  // namespace

runtime::Parts parts() {
  using runtime::version_or_reason;
  return {{"driver", version_or_reason(driver_description)},
          {"NVRTC", version_or_reason(compiler_version)},
          {"cuBLASLt", version_or_reason(cublas_version)},
          {"cuDNN", version_or_reason([] { return dotted(Cudnn::version()); })},
          {"NCCL", version_or_reason([] { return dotted(nccl_version()); })}};
}

}  // namespace kiln::detail::cuda
