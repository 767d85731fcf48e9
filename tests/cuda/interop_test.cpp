// Kiln beside an application's own CUDA code.
#include <gtest/gtest.h>

#include <atomic>
#include <bit>
#include <thread>

#include "cuda/api/context.hpp"
#include "fixtures.hpp"
#include "kiln/cpu.hpp"
#include "kiln/tensor/blob.hpp"
#include "support/checks.hpp"
#include "support/fresh_process.hpp"

namespace kiln::test {
namespace {

using detail::cuda::api;
using detail::cuda::check;
using detail::cuda::PrimaryContext;
using B = Fusion<Cuda>;

/// What the application calls and Kiln does not.
struct ApplicationApi {
  detail::SharedLibrary library = api().library;

  KILN_DETAIL_IMPORT(library, cuDevicePrimaryCtxGetState);
  KILN_DETAIL_IMPORT(library, cuLaunchHostFunc);
  KILN_DETAIL_IMPORT(library, cuStreamWaitEvent);
};

/// Holds up a stream until it is opened, or for at most ten seconds, so that a wrong wait fails and does not
/// hang. Kernels must be loaded beforehand, since loading one waits for all streams.
class Gate {
 public:
  explicit Gate(CUstream stream) : stream_(stream) {
    check(ApplicationApi().cuLaunchHostFunc(stream, &hold, this), "close the gate");
  }
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate() {
    open();
    api().cuStreamSynchronize(stream_);
  }

  void open() { is_open_ = true; }

 private:
  static void hold(void* gate) {
    for (int waited = 0; waited < 10'000 && !static_cast<Gate*>(gate)->is_open_; ++waited)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }

  CUstream stream_;
  std::atomic<bool> is_open_ = false;
};

/// An application with a stream and three floats on the GPU.
struct Application {
  explicit Application(int index) : context(index) {
    check(api().cuMemAlloc(&memory, sizeof(values)), "allocate");
    check(api().cuMemcpyHtoDAsync(memory, values.data(), sizeof(values), stream()), "upload");
    context.wait();
  }
  Application(const Application&) = delete;
  Application& operator=(const Application&) = delete;
  ~Application() { api().cuMemFree(memory); }

  CUstream stream() const { return context.main_stream(); }
  const float* data() const { return std::bit_cast<const float*>(memory); }

  /// Three floats, read on the application's stream.
  std::vector<float> read(const void* address) const {
    std::vector<float> copy(3);
    check(api().cuMemcpyDtoHAsync(copy.data(), std::bit_cast<CUdeviceptr>(address), sizeof(values), stream()),
          "download");
    context.wait();
    return copy;
  }

  PrimaryContext context;
  PrimaryContext::Scope scope{context};
  std::array<float, 3> values = {1, 2, 3};
  CUdeviceptr memory = 0;
};

using CudaInteropOnGpu = detail::cuda::NeedsGpu;

TEST_F(CudaInteropOnGpu, ListingCreatesNoContext) {
  in_fresh_process([&] {
    EXPECT_EQ(Device("auto").info().hardware, Cuda::info(device).hardware);
    EXPECT_FALSE(Cuda::info(device).hardware.empty());
    const auto is_active = [&] {
      unsigned flags = 0;
      int active = 0;
      const CUdevice gpu = detail::cuda::Gpu::query(device.index).handle;
      check(ApplicationApi().cuDevicePrimaryCtxGetState(gpu, &flags, &active), "query the context");
      return active != 0;
    };
    EXPECT_EQ(devices().front(), Device("cuda"));
    EXPECT_FALSE(is_active());
    sync(device);
    EXPECT_TRUE(is_active());
  });
}

TEST_F(CudaInteropOnGpu, WorkRunsOnAnAdoptedStream) {
  in_fresh_process([&] {
    const Application application(device.index);
    EXPECT_ERROR("got the per-thread default stream", Cuda::adopt(device, CU_STREAM_PER_THREAD));
    Cuda::adopt(device, application.stream());
    EXPECT_EQ(Cuda::stream(device), application.stream());

    const Tensor<B> x = from_blob<B>(application.data(), {3}, {.device = device});
    auto twice = capture([](const Tensor<B>& y) { return y * 2; });
    for (int call = 0; call < 3; ++call)
      EXPECT_EQ(twice(x).to_vector<float>(), (std::vector<float>{2, 4, 6}));
    EXPECT_EQ(matmul(x, x).item<float>(), 14);

    Gate gate(application.stream());
    const Blob blob = to_blob(twice(x));
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    EXPECT_FALSE(blob.is_ready());
    gate.open();
    EXPECT_EQ(application.read(blob.data()), (std::vector<float>{2, 4, 6}));

    Cuda::adopt(device, application.stream());
    EXPECT_ERROR("already runs on another stream", Cuda::adopt(device, application.context.capture_stream()));
  });
}

TEST_F(CudaInteropOnGpu, TheLegacyStreamCanBeAdopted) {
  in_fresh_process([&] {
    Cuda::adopt(device, nullptr);
    EXPECT_EQ(Cuda::stream(device), nullptr);
    const Tensor<B> x = ones<B>({8, 8}, {.device = device});
    auto total = capture([](const Tensor<B>& y) { return sum(matmul(y, y)); });
    for (int call = 0; call < 3; ++call) EXPECT_EQ(total(x).item<float>(), 512);
  });
}

TEST_F(CudaInteropOnGpu, AStreamComesBeforeTheFirstUse) {
  sync(device);
  const Application application(device.index);
  EXPECT_ERROR("hand the stream over before the device's first use",
               Cuda::adopt(device, application.stream()));
  EXPECT_NO_THROW(Cuda::adopt(device, Cuda::stream(device)));
}

TEST_F(CudaInteropOnGpu, AnEventOrdersAnotherStreamAndTheReleaseWaits) {
  const Application application(device.index);
  int releases = 0;
  const auto negated = [&] {
    return to_blob(
        -from_blob<B>(application.data(), {3}, {.release = [&] { ++releases; }, .device = device}));
  };
  negated();
  sync(device);
  EXPECT_EQ(releases, 1);

  Gate gate(Cuda::stream(device));
  const Blob blob = negated();
  EXPECT_FALSE(blob.is_ready());
  EXPECT_EQ(releases, 1);
  check(ApplicationApi().cuStreamWaitEvent(application.stream(), Cuda::event(blob), 0), "wait for the event");
  gate.open();
  EXPECT_EQ(application.read(blob.data()), (std::vector<float>{-1, -2, -3}));
  EXPECT_TRUE(blob.is_ready());
  sync(device);
  EXPECT_EQ(releases, 2);
  EXPECT_EQ(application.read(application.data()), (std::vector<float>{1, 2, 3}));
}

TEST_F(CudaInteropOnGpu, MemoryThatTheGpuCannotReadIsRefused) {
  const Application application(device.index);
  EXPECT_ERROR("from_blob: expected memory that " + Cuda::name(device) + " can read",
               from_blob<B>(application.values.data(), {3}, {.device = device}));
  EXPECT_ERROR("that it cannot",
               from_blob<B>(application.data(), {std::int64_t{1} << 40}, {.device = device}));
  EXPECT_EQ(sum(from_blob<B>(application.data() + 1, {2}, {.device = device})).item<float>(), 5);
}

TEST(CudaInterop, OnlyItsOwnBlobsHaveEvents) {
  EXPECT_ERROR("Cuda::event: expected a blob on a CUDA device, got one on cpu",
               Cuda::event(to_blob(ones<Cpu>({1}))));
}

}  // namespace
}  // namespace kiln::test
