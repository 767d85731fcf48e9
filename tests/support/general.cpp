#include "support/general.hpp"

#include <functional>
#include <memory>

#include "cpu/device.hpp"
#include "kiln/core/error.hpp"
#include "runtime/engine.hpp"
#include "support/devices.hpp"

#if defined(KILN_WITH_CUDA)
#include "cuda/compiler.hpp"
#endif

namespace kiln::test {
namespace {

namespace runtime = detail::runtime;

void (*also_compile)(const detail::ir::Program&) = nullptr;

class GeneralDriver final : public runtime::Driver {
 public:
  explicit GeneralDriver(const GeneralDevice& device) : device_(device) {}

  runtime::DeviceTraits traits() const override {
    return {.name = General::name(device_),
            .memory_bytes = std::size_t{1} << 30,
            .synchronous = false,
            .subgroup_size = device_.shuffles ? 32 : 1,
            .resident_threads = std::int64_t{1} << 18};
  }

  std::byte* allocate(std::size_t bytes) override { return host_->allocate(bytes); }
  void release(std::byte* address, std::size_t bytes) noexcept override { host_->release(address, bytes); }
  void upload(std::span<const std::byte> source, std::byte* target) override {
    host_->upload(source, target);
  }
  void download(const std::byte* source, std::span<std::byte> target) override {
    host_->download(source, target);
  }
  void sync() override { host_->sync(); }

  std::unique_ptr<runtime::Kernel> compile(const detail::ir::Program& program) override {
    if (also_compile != nullptr) also_compile(program);
    return host_->compile(program);
  }

 private:
  GeneralDevice device_;
  std::unique_ptr<runtime::Driver> host_ = detail::cpu::make_driver();
};

}  // namespace

std::string General::name(const Device& device) { return device.shuffles ? "general" : "general-noshuffle"; }

runtime::Engine& General::engine(const Device& device) {
  static detail::Immortal<runtime::Engine> with(std::make_unique<GeneralDriver>(Device{.shuffles = true}));
  static detail::Immortal<runtime::Engine> without(
      std::make_unique<GeneralDriver>(Device{.shuffles = false}));
  return device.shuffles ? *with : *without;
}

bool compiles_kernels() { return also_compile != nullptr || default_device().name().starts_with("cuda"); }

std::string compile_general_programs_for_cuda() {
#if defined(KILN_WITH_CUDA)
  constexpr int sm = 90;
  try {
    if (detail::cuda::target_architecture(sm) != sm) return "this NVRTC cannot compile for sm_90";
  } catch (const Error& error) {
    return error.what();
  }
  also_compile = [](const detail::ir::Program& program) { detail::cuda::compile_to_cubin(program, sm); };
  return "";
#else
  return "Kiln was built without CUDA";
#endif
}

}  // namespace kiln::test
