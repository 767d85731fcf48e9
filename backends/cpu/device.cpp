#include "cpu/device.hpp"

#include <algorithm>
#include <fstream>
#include <variant>

#include "cpu/attention.hpp"
#include "cpu/conv/conv.hpp"
#include "cpu/host_memory.hpp"
#include "cpu/isa.hpp"
#include "cpu/lines.hpp"
#include "cpu/matmul.hpp"
#include "cpu/nest/runner.hpp"
#include "cpu/nest/tiling.hpp"
#include "cpu/pool.hpp"
#include "cpu/program.hpp"
#include "kiln/core/immortal.hpp"
#include "kiln/cpu.hpp"
#include "runtime/attention_call.hpp"
#include "runtime/engine.hpp"

namespace kiln {
namespace detail::cpu {
namespace {

/// Linux gives no name for some processors.
std::string processor_name() {
  std::ifstream listing("/proc/cpuinfo");
  for (std::string line; std::getline(listing, line);) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

class CpuDriver final : public runtime::Driver {
 public:
  runtime::DeviceTraits traits() const override {
    return {.name = Cpu::name({}),
            .memory_bytes = physical_memory(),
            .synchronous = true,
            .subgroup_size = 1,
            .resident_threads = resident_lanes,
            .hardware = processor_name(),
            .runs_in_order = true};
  }

  std::byte* allocate(std::size_t bytes) override { return map_pages(bytes); }
  void release(std::byte* address, std::size_t bytes) noexcept override { unmap_pages(address, bytes); }

  void upload(std::span<const std::byte> source, std::byte* target) override {
    std::copy_n(source.data(), source.size(), target);
  }
  void download(const std::byte* source, std::span<std::byte> target) override {
    std::copy_n(source, target.size(), target.data());
  }
  void sync() override {}

  bool can_read(const std::byte* /*address*/, std::size_t /*bytes*/) const override { return true; }

  std::unique_ptr<runtime::Kernel> compile(const ir::DeviceProgram& program) override {
    return interpret(kernels_, program);
  }

  bool run_nests(std::span<const runtime::NestLaunch> launches) override {
    for (const runtime::NestLaunch& launch : launches) nests_.run(launch);
    return true;
  }

  std::int64_t row_parts(const runtime::NestLaunch& launch,
                         const runtime::DeviceTraits& /*traits*/) const override {
    return Tiling(launch).row_parts();
  }

  runtime::Arrays run_tuned(runtime::Engine& engine, const ops::Call& call,
                            std::span<const runtime::ArrayRef> inputs) override {
    const auto run = [&](const auto& op) -> runtime::Arrays {
      if constexpr (requires { loop_along(engine, op, inputs); }) return loop_along(engine, op, inputs);
      if constexpr (requires(const TunedCall& tuned) { run_op(tuned, op); }) {
        if (is_floating(call.results[0].dtype)) return run_op(TunedCall(kernels_, engine, call, inputs), op);
      }
      return {};
    };
    return std::visit(run, call.op);
  }

  bool runs_whole(const ops::Call& call, std::span<const TensorSpec> /*inputs*/) const override {
    return runtime::attention_in(call.op) != nullptr;
  }

 private:
  /// Schedules cut their sums by this, so it must not follow the thread count.
  static constexpr std::int64_t resident_lanes = 4096;

  const Kernels& kernels_ = best_kernels();
  NestRunner nests_{kernels_};
};

}  // namespace

std::unique_ptr<runtime::Driver> make_driver() { return std::make_unique<CpuDriver>(); }

}  // namespace detail::cpu

std::string Cpu::name(const Device& /*device*/) { return "cpu"; }

std::vector<CpuDevice> Cpu::devices() { return {CpuDevice{}}; }

DeviceInfo Cpu::info(const Device& /*device*/) {
  return {detail::cpu::processor_name(), detail::cpu::physical_memory()};
}

detail::runtime::Engine& Cpu::kiln_engine(const Device& /*device*/) {
  static detail::Immortal<detail::runtime::Engine> engine(detail::cpu::make_driver());
  return *engine;
}

}  // namespace kiln
