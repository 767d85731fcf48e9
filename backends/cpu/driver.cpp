#include "cpu/driver.hpp"

#include <variant>

#include "common/few_queries.hpp"
#include "cpu/conv/conv.hpp"
#include "cpu/interpreter/program.hpp"
#include "cpu/isa.hpp"
#include "cpu/lines/lines.hpp"
#include "cpu/nest/runner.hpp"
#include "cpu/nest/tiling.hpp"
#include "cpu/primitives.hpp"
#include "cpu/tuned_call.hpp"
#include "kiln/cpu.hpp"
#include "ops/composite/composite.hpp"
#include "platform/host.hpp"
#include "runtime/run/job.hpp"

namespace kiln::detail::cpu {
namespace {

runtime::Arrays run_primitive(const TunedCall& call, const ops::Primitive& op) {
  switch (op.rules->known) {
    case KnownPrimitive::resample:
    case KnownPrimitive::resample_grad:
    case KnownPrimitive::resample_weight_grad: return resample(call, op);
    case KnownPrimitive::running_extreme: return running_extreme(call, op);
    case KnownPrimitive::scatter_reduce: return scatter_reduce(call, op);
    case KnownPrimitive::ctc_sweeps: return ctc_sweeps(call);
    case KnownPrimitive::window_maxima: return window_maxima(call);
    case KnownPrimitive::pad: return pad(call, op);
    case KnownPrimitive::triangle: return triangle(call, op);
    case KnownPrimitive::none: break;
  }
  return {};
}

runtime::Arrays run_op(const TunedCall& call, const ops::Composite& op) {
  const auto specs = specs_of(call.inputs);
  if (common::FewQueries::takes(op, specs)) return attend_to_few(call);
  if (common::attention_in(op) != nullptr) return attend(call);
  if (const auto* const product = grouped_product_in(op, specs)) return multiply_grouped(call, *product);
  return is_scaled_by_columns(op, specs) ? multiply_quantized(call) : runtime::Arrays();
}

class CpuDriver final : public Driver {
 public:
  DeviceTraits traits() const override {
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
    transfer(source.data(), target, source.size());
  }
  void download(const std::byte* source, std::span<std::byte> target) override {
    transfer(source, target.data(), target.size());
  }
  void sync() override {}

  bool can_read(const std::byte* /*address*/, std::size_t /*bytes*/) const override { return true; }

  std::unique_ptr<runtime::Kernel> compile(const ir::DeviceProgram& program) override {
    return interpret(kernels_, program);
  }

  bool run_nests(const NestLaunch* launches, std::size_t count) override {
    nests_.run({launches, count});
    return true;
  }

  std::int64_t row_parts(const NestLaunch& launch, const DeviceTraits& /*traits*/) const override {
    return Tiling(launch).row_parts();
  }

  bool run(Job& offered) override {
    runtime::EngineJob& job = runtime::EngineJob::of(offered);
    if (const ops::Primitive* const primitive = primitive_in(job.call().op))
      return job.finish(run_primitive({kernels_, job.engine(), job.call(), job.arrays()}, *primitive));
    const auto run_known = [&](const auto& op) -> runtime::Arrays {
      if constexpr (requires { loop_along(job.engine(), op, job.arrays()); })
        return loop_along(job.engine(), op, job.arrays());
      if constexpr (requires(const TunedCall& tuned) { run_in_pairs(tuned, op); }) {
        if (runtime::Arrays results = run_in_pairs({kernels_, job.engine(), job.call(), job.arrays()}, op);
            !results.empty())
          return results;
      }
      if constexpr (requires(const TunedCall& tuned) { run_op(tuned, op); }) {
        if (is_floating(job.call().results[0].dtype) || std::is_same_v<decltype(op), const ops::Matmul&>)
          return run_op(TunedCall(kernels_, job.engine(), job.call(), job.arrays()), op);
      }
      return {};
    };
    return job.finish(std::visit(run_known, job.call().op));
  }

  bool takes_whole(const ops::Composite& op, Specs inputs) const override {
    if (const auto* const primitive = std::get_if<ops::Primitive>(&op))
      return primitive->rules->known != KnownPrimitive::none;
    return common::attention_in(op) != nullptr || common::FewQueries::takes(op, inputs) ||
           is_scaled_by_columns(op, inputs) || grouped_product_in(op, inputs) != nullptr;
  }

 private:
  /// Schedules split their sums by this number, so it must not depend on the thread count.
  static constexpr std::int64_t resident_lanes = 4096;

  const Kernels& kernels_ = best_kernels();
  NestRunner nests_{kernels_};
};

}  // namespace

std::unique_ptr<Driver> make_driver() { return std::make_unique<CpuDriver>(); }

}  // namespace kiln::detail::cpu
