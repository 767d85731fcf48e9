#include "cuda/driver.hpp"

#include <mutex>
#include <variant>

#include "common/few_queries.hpp"
#include "cuda/api/context.hpp"
#include "cuda/api/nccl.hpp"
#include "cuda/attention/attention.hpp"
#include "cuda/attention/gated_recurrence.hpp"
#include "cuda/attention/recurrence.hpp"
#include "cuda/compile/compiler.hpp"
#include "cuda/compile/dialect.hpp"
#include "cuda/compile/module.hpp"
#include "cuda/conv/conv.hpp"
#include "cuda/matmul/matmul.hpp"
#include "cuda/matmul/open_products.hpp"
#include "cuda/transfer.hpp"
#include "kiln/cuda.hpp"
#include "ops/composite/composite.hpp"
#include "ops/few_rows.hpp"
#include "runtime/graph/branches.hpp"
#include "runtime/run/job.hpp"

namespace kiln::detail::cuda {
namespace {

/// The constructor must run inside a `PrimaryContext::Scope`.
class StreamCompletion final : public runtime::Completion {
 public:
  explicit StreamCompletion(const PrimaryContext& context) : context_(context) {
    event_.record(context.main_stream());
  }

  CUevent event() const { return event_.handle(); }

  bool is_reached() const override {
    const PrimaryContext::Scope scope(context_);
    return event_.is_reached();
  }

  void wait() const override {
    const PrimaryContext::Scope scope(context_);
    event_.wait();
  }

 private:
  const PrimaryContext& context_;
  Event event_;
};

class CudaDriver final : public Driver, public runtime::OpenProductDriver, public runtime::BranchingDriver {
 public:
  CudaDriver(int index, std::optional<CUstream> adopted)
      : context_(index, adopted),
        compiler_(context_.gpu().target().value(), runtime::DiskCache::for_user("cuda")) {}

  const PrimaryContext& context() const { return context_; }
  CUstream stream() const { return context_.main_stream(); }

  DeviceTraits traits() const override {
    const Gpu& gpu = context_.gpu();
    return {.name = Cuda::name({gpu.index}),
            .memory_bytes = gpu.memory_bytes,
            .subgroup_size = warp_size,
            .resident_threads = std::int64_t{gpu.multiprocessors} * gpu.threads_per_multiprocessor,
            .records_graphs = true,
            .hardware = gpu.name,
            .largest_workgroup = 1024,
            .defers_kernel_release = true,
            .grants_registers = true,
            // The driver keeps up to 1 KiB for each block, which a block's limit leaves out once.
            .workgroup_memory_bytes = static_cast<std::size_t>(gpu.shared_bytes_per_block - 1024) / 2};
  }

  std::byte* allocate(std::size_t bytes) override {
    const PrimaryContext::Scope scope(context_);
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

  void download_together(std::span<const Download> downloads) override {
    transfers_.download_together(downloads);
  }

  void sync() override {
    context_.refuse_while_recording("wait for the GPU");
    context_.wait();
  }

  std::unique_ptr<runtime::Completion> mark_completion() override {
    const PrimaryContext::Scope scope(context_);
    return std::make_unique<StreamCompletion>(context_);
  }

  bool can_read(const std::byte* address, std::size_t bytes) const override {
    return context_.can_read(address, bytes);
  }

  std::unique_ptr<runtime::Kernel> compile(const ir::DeviceProgram& program) override {
    return load_program(context_, compiler_, program);
  }

  std::string source_of(const ir::DeviceProgram& program) const override { return kernel_source(program); }

  std::int64_t compilations() const override { return compiler_.compilations(); }

  bool run(Job& offered) override {
    using Pass = ConvProblem::Pass;
    runtime::EngineJob& job = runtime::EngineJob::of(offered);
    const ops::Call& call = job.call();
    const auto convolve = [&](Pass pass, const ops::Conv& conv) {
      return job.finish(convolutions_.run(job.engine(), call, pass, conv, job.arrays()));
    };
    if (const auto* op = std::get_if<ops::Matmul>(&call.op))
      return job.finish(matmuls_.run(job.engine(), call, *op, job.arrays()));
    if (const auto* op = std::get_if<ops::Conv>(&call.op)) return convolve(Pass::forward, *op);
    if (const auto* op = std::get_if<ops::ConvDataGrad>(&call.op)) return convolve(Pass::data_grad, op->conv);
    if (const auto* op = std::get_if<ops::ConvWeightGrad>(&call.op))
      return convolve(Pass::weight_grad, op->conv);
    const auto* const composite = std::get_if<ops::Composite>(&call.op);
    if (std::get_if<ops::Recurrence>(composite) != nullptr)
      return job.tune_composite(
          [&](const runtime::Operands& operands) { return recurrences_.candidates(operands); });
    if (composite != nullptr && common::FewQueries::takes(*composite, specs_of(job.arrays())))
      return job.finish(common::attend_in_splits(job.engine(), call, job.arrays()));
    if (composite != nullptr && gated_recurrences_.takes(*composite, specs_of(job.arrays())))
      return job.finish(gated_recurrences_.run(job.engine(), call, job.arrays()));
    return composite != nullptr && job.finish(attentions_.run(job.engine(), call, job.arrays()));
  }

  runtime::Arrays run_open_product(runtime::Engine& engine, const ops::Call& call,
                                   std::span<runtime::ArrayRef> inputs) override {
    return open_products_.run_fastest(engine, call, inputs);
  }

  void rehearse_open_product(runtime::Engine& stage, const ops::Call& call,
                             std::span<const runtime::ArrayRef> inputs,
                             std::vector<runtime::Compilation>& missing) override {
    open_products_.rehearse(stage, call, inputs, missing);
  }

  bool takes_whole(const ops::Composite& op, Specs inputs) const override {
    return attentions_.takes(op, inputs) || gated_recurrences_.takes(op, inputs) ||
           common::FewQueries::takes(op, inputs) || FewRows::of(op, inputs);
  }

  const runtime::FabricPort* fabric_port() override {
    std::call_once(is_port_made_, [&] { port_ = make_nccl_port(context_); });
    return port_.get();
  }

  std::unique_ptr<runtime::CommandGraph> record(const std::function<void()>& work) override {
    return context_.record(work);
  }

  void record_branches(const Work& main, const Work& side, const Work& more) override {
    context_.record_branches(main, side, more);
  }

  void run_together(const std::function<void()>& work) override { context_.gate().run_together(work); }

  void add_counters(Stats& stats) const override {
    stats.graphs_launched += context_.gate().graphs_launched();
  }

  bool is_recording() const override { return context_.is_recording(); }

  /// Even for small problems the candidates differ by a microsecond, which counts in a captured step. For the
  /// very smallest, timing is noise, and would only make the rounding vary between processes.
  double least_timed_work() const override { return 1 << 12; }

  std::function<void()> batch(const std::function<void()>& work) override {
    return [graph = std::shared_ptr(context_.record(work))] { graph->launch(); };
  }

 private:
  PrimaryContext context_;
  Compiler compiler_;
  Transfers transfers_{context_};
  Matmuls matmuls_{context_};
  OpenProducts open_products_{context_, compiler_};
  Convolutions convolutions_{context_, compiler_};
  Attentions attentions_{context_, compiler_};
  Recurrences recurrences_{context_, compiler_};
  GatedRecurrences gated_recurrences_{context_, compiler_};
  std::once_flag is_port_made_;
  std::unique_ptr<runtime::FabricPort> port_;
};

}  // namespace

std::unique_ptr<Driver> make_driver(int index, std::optional<CUstream> adopted) {
  return std::make_unique<CudaDriver>(index, adopted);
}

CUstream stream_of(const Driver& driver) { return static_cast<const CudaDriver&>(driver).stream(); }

const PrimaryContext* context_of(const Driver& driver) {
  const auto* const own = dynamic_cast<const CudaDriver*>(&driver);
  return own != nullptr ? &own->context() : nullptr;
}

CUevent event_of(const runtime::Completion* completion) {
  const auto* const own = dynamic_cast<const StreamCompletion*>(completion);
  return own != nullptr ? own->event() : nullptr;
}

}  // namespace kiln::detail::cuda
