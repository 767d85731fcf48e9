#include "support/general.hpp"

#include <atomic>
#include <functional>
#include <memory>
#include <utility>

#include "core/scoped_value.hpp"
#include "cpu/driver.hpp"
#include "cpu/interpreter/program.hpp"
#include "cpu/isa.hpp"
#include "kiln/core/error.hpp"
#include "runtime/engine.hpp"
#include "support/devices.hpp"

#if defined(KILN_WITH_CUDA)
#include "cuda/compile/compiler.hpp"
#endif

namespace kiln::test {
namespace {

namespace runtime = detail::runtime;

void (*also_compile)(const detail::ir::DeviceProgram&) = nullptr;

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

class GeneralDriver final : public Driver {
 public:
  explicit GeneralDriver(const GeneralDevice& device) : device_(device) {}

  DeviceTraits traits() const override {
    return {.name = General::name(device_),
            .memory_bytes = std::size_t{1} << 30,
            .synchronous = false,
            .subgroup_size = device_.shuffles ? 32 : 1,
            .resident_threads = std::int64_t{1} << 18,
            .records_graphs = true};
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
  return "";
#else
  return "Kiln was built without CUDA";
#endif
}

}  // namespace kiln::test
