#include "cuda/device.hpp"

#include <variant>

#include "cuda/compiler.hpp"
#include "cuda/context.hpp"
#include "cuda/conv/conv.hpp"
#include "cuda/dialect.hpp"
#include "cuda/matmul.hpp"
#include "cuda/module.hpp"
#include "cuda/transfer.hpp"
#include "kiln/cuda.hpp"

namespace kiln::detail::cuda {
namespace {

class CudaDriver final : public runtime::Driver {
 public:
  explicit CudaDriver(int index)
      : context_(index),
        compiler_(target_architecture(context_.gpu().sm).value(), runtime::DiskCache::for_user("cuda")) {}

  runtime::DeviceTraits traits() const override {
    const Gpu& gpu = context_.gpu();
    return {.name = Cuda::name({gpu.index}),
            .memory_bytes = gpu.memory_bytes,
            .subgroup_size = warp_size,
            .resident_threads = std::int64_t{gpu.multiprocessors} * gpu.threads_per_multiprocessor,
            .records_graphs = true};
  }

  std::byte* allocate(std::size_t bytes) override {
    const Context::Scope scope(context_);
    CUdeviceptr address = 0;
    const CUresult result = api().cuMemAlloc(&address, bytes);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
    check(result, "allocate memory");
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the host never reads through it.
    return reinterpret_cast<std::byte*>(address);
  }

  void release(std::byte* address, std::size_t /*bytes*/) noexcept override {
    context_.free_when_idle([address] { api().cuMemFree(device_pointer(address)); });
  }

  void upload(std::span<const std::byte> source, std::byte* target) override {
    transfers_.upload(source, target);
  }

  void download(const std::byte* source, std::span<std::byte> target) override {
    transfers_.download(source, target);
  }

  void sync() override {
    context_.refuse_while_recording("wait for the GPU");
    context_.wait();
  }

  std::unique_ptr<runtime::Kernel> compile(const ir::Program& program) override {
    return load_program(context_, compiler_, program);
  }

  std::string source_of(const ir::Program& program) const override { return kernel_source(program); }

  std::int64_t compilations() const override { return compiler_.compilations(); }

  runtime::Arrays run_tuned(runtime::Engine& engine, const ops::Call& call,
                            std::span<const runtime::ArrayRef> inputs) override {
    using Pass = ConvProblem::Pass;
    const TensorSpec& result = call.results[0];
    if (const auto* op = std::get_if<ops::Matmul>(&call.op)) return matmuls_.run(engine, *op, result, inputs);
    if (const auto* op = std::get_if<ops::Conv>(&call.op)) {
      return convolutions_.run(engine, Pass::forward, *op, result, inputs);
    }
    if (const auto* op = std::get_if<ops::ConvDataGrad>(&call.op)) {
      return convolutions_.run(engine, Pass::data_grad, op->conv, result, inputs);
    }
    if (const auto* op = std::get_if<ops::ConvWeightGrad>(&call.op)) {
      return convolutions_.run(engine, Pass::weight_grad, op->conv, result, inputs);
    }
    return {};
  }

  std::unique_ptr<runtime::CommandGraph> record(const std::function<void()>& work) override {
    return context_.record(work);
  }

 private:
  Context context_;
  Compiler compiler_;
  Transfers transfers_{context_};
  Matmuls matmuls_{context_};
  Convolutions convolutions_{context_, compiler_};
};

}  // namespace

std::unique_ptr<runtime::Driver> make_driver(int index) { return std::make_unique<CudaDriver>(index); }

}  // namespace kiln::detail::cuda
