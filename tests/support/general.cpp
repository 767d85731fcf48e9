#include "support/general.hpp"

#include <atomic>
#include <functional>
#include <memory>
#include <utility>

#include "core/scoped_value.hpp"
#include "cpu/driver.hpp"
#include "cpu/interpreter/program.hpp"
#include "cpu/isa.hpp"
#include "fusion/providers/builtin.hpp"
#include "kiln/core/error.hpp"
#include "runtime/engine.hpp"
#include "runtime/precision.hpp"
#include "support/devices.hpp"
#include "support/general_epilogue.hpp"

#if defined(KILN_WITH_CUDA)
#include "cuda/compile/compiler.hpp"
#include "cuda/matmul/product_kernels.hpp"
#endif

namespace kiln::test {
namespace {

namespace runtime = detail::runtime;

void (*also_compile)(const detail::ir::DeviceProgram&) = nullptr;
void (*also_compile_epilogue)(const runtime::OpenProduct&) = nullptr;

using Launches = std::vector<std::function<void()>>;

/// Where this thread's launches go while it records a graph.
thread_local Launches* recorded = nullptr;

class RecordableKernel final : public runtime::Kernel {
 public:
  explicit RecordableKernel(std::unique_ptr<runtime::Kernel> kernel) : kernel_(std::move(kernel)) {}

  void launch(std::int64_t workgroups, std::span<const runtime::Binding> buffers,
              std::span<const detail::ir::Word> arguments) const override {
    if (recorded == nullptr) return kernel_->launch(workgroups, buffers, arguments);
    recorded->emplace_back([this, workgroups, bindings = std::vector(buffers.begin(), buffers.end()),
                            words = std::vector(arguments.begin(), arguments.end())] {
      kernel_->launch(workgroups, bindings, words);
    });
  }

 private:
  std::unique_ptr<runtime::Kernel> kernel_;
};

struct Graph final : runtime::CommandGraph {
  void launch() const override {
    for (const std::function<void()>& kernel : launches) kernel();
  }

  Launches launches;
};

void refuse_while_recording() {
  if (recorded != nullptr) throw Error("general: a graph cannot hold a copy from or to the host");
}

class GeneralDriver final : public Driver, public runtime::OpenProductDriver {
 public:
  explicit GeneralDriver(const GeneralDevice& device) : device_(device) {}

  DeviceTraits traits() const override {
    return {.name = General::name(device_),
            .memory_bytes = std::size_t{1} << 30,
            .synchronous = false,
            .subgroup_size = device_.shuffles ? 32 : 1,
            .resident_threads = std::int64_t{1} << 18,
            .records_graphs = true,
            .largest_workgroup = 512,
            .workgroup_memory_bytes = std::size_t{80} << 10};
  }

  std::byte* allocate(std::size_t bytes) override { return host_->allocate(bytes); }
  void release(std::byte* address, std::size_t bytes) noexcept override { host_->release(address, bytes); }
  void upload(std::span<const std::byte> source, std::byte* target) override {
    refuse_while_recording();
    host_->upload(source, target);
  }
  void download(const std::byte* source, std::span<std::byte> target) override {
    refuse_while_recording();
    host_->download(source, target);
  }
  void sync() override { host_->sync(); }
  bool can_read(const std::byte* address, std::size_t bytes) const override {
    return host_->can_read(address, bytes);
  }

  std::unique_ptr<runtime::Kernel> compile(const detail::ir::DeviceProgram& program) override {
    if (General::most_arguments && program.arguments.size() > *General::most_arguments)
      throw Error("general: too many arguments");
    if (also_compile != nullptr) also_compile(program);
    ++compilations_;
    return std::make_unique<RecordableKernel>(
        detail::cpu::interpret(detail::cpu::best_kernels(), program, detail::cpu::Bounds::checked));
  }
  std::int64_t compilations() const override { return compilations_; }

  std::unique_ptr<runtime::CommandGraph> record(const std::function<void()>& work) override {
    auto graph = std::make_unique<Graph>();
    const detail::ScopedValue recording(recorded, &graph->launches);
    work();
    return graph;
  }

  runtime::Arrays run_open_product(runtime::Engine& engine, const ops::Call& call,
                                   std::span<runtime::ArrayRef> inputs) override {
    if (runtime::Precision::current().forced(TunedOp::epilogue) == "separate") return {};
    return run_in_one_kernel(engine, call, inputs, [&](const runtime::OpenProduct& open) {
      if (also_compile_epilogue != nullptr) also_compile_epilogue(open);
      run_general_product(engine, open);
      ++General::epilogues;
      General::prologues += open.prologue != nullptr ? 1 : 0;
      return true;
    });
  }

 private:
  GeneralDevice device_;
  std::unique_ptr<Driver> host_ = detail::cpu::make_driver();
  std::atomic<std::int64_t> compilations_{0};
};

}  // namespace

std::string General::name(const Device& device) { return device.shuffles ? "general" : "general-noshuffle"; }

runtime::Engine& General::kiln_engine(const Device& device) {
  static detail::Immortal<runtime::Engine> with(std::make_unique<GeneralDriver>(Device{.shuffles = true}));
  static detail::Immortal<runtime::Engine> without(
      std::make_unique<GeneralDriver>(Device{.shuffles = false}));
  return device.shuffles ? *with : *without;
}

std::vector<std::shared_ptr<fusion::Provider>> General::fusion_providers() {
  using namespace detail::fusion;
  return {elementwise_provider(Bound::by_memory, OpenEnds::both),
          reduce_provider(Bound::by_memory, OpenEnds::both), matmul_provider(), batch_provider()};
}

bool compiles_kernels() {
  return also_compile != nullptr || default_device().name().starts_with("cuda") ||
         default_device().name().starts_with("vulkan");
}

std::string compile_general_programs_for_cuda() {
#if defined(KILN_WITH_CUDA)
  constexpr int sm = 90;
  try {
    if (detail::cuda::target_for(sm) != detail::cuda::Target{sm})
      return "this NVRTC cannot compile for sm_90";
  } catch (const Error& error) {
    return error.what();
  }
  also_compile = [](const detail::ir::DeviceProgram& program) {
    detail::cuda::compile_to_cubin(program, sm);
  };
  also_compile_epilogue = [](const runtime::OpenProduct& open) {
    // The epilogues take turns with the two kernels, since each takes a second to compile.
    const int own_sm = General::epilogues % 2 == 0 ? sm : 80;
    detail::cuda::Compiler({own_sm}, runtime::DiskCache({}))
        .image("product", detail::cuda::ProductVariant::of(
                              open, {own_sm, own_sm == sm && open.prologue == nullptr ? 256 : 128})
                              .value()
                              .source());
  };
  return "";
#else
  return "Kiln was built without CUDA";
#endif
}

}  // namespace kiln::test
