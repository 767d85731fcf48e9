#include "vulkan/driver.hpp"

#include <limits>
#include <utility>

#include "codegen/schedule.hpp"
#include "ops/composite/composite.hpp"
#include "runtime/run/job.hpp"
#include "vulkan/compile/dialect.hpp"
#include "vulkan/compile/program.hpp"
#include "vulkan/conv/conv.hpp"

namespace kiln::detail::vulkan {

VulkanDriver::VulkanDriver(Gpu gpu, const Vulkan::Options& options, const Vulkan::ExternalDevice* external)
    : options_(options), context_(std::move(gpu), external) {
  if (context_.capabilities().cuts_long_loops) loop_guard_.emplace(context_);
}

DeviceTraits VulkanDriver::traits() const {
  constexpr std::int64_t threads_per_compute_unit = 2048;
  const Capabilities& device = context_.capabilities();
  return {.name = device.name,
          .memory_bytes = context_.gpu().memory_bytes,
          .subgroup_size = device.subgroup_size,
          .resident_threads = device.compute_units * threads_per_compute_unit,
          .records_graphs = true,
          .hardware = context_.gpu().hardware,
          .exclusive_buffers = options_.memory == Vulkan::Memory::exclusive,
          .largest_workgroup = device.most_threads >= 1024 ? 1024 : Schedule::usual_workgroup_size,
          .has_f64 = device.features.float64,
          .defers_kernel_release = true,
          .takes_triangles = true};
}

void VulkanDriver::release(std::byte* address, std::size_t /*bytes*/) noexcept {
  stream_.drain();
  memory_.release(address);
}

void VulkanDriver::upload(std::span<const std::byte> source, std::byte* target) {
  transfers_.upload(source, target);
}

void VulkanDriver::download(const std::byte* source, std::span<std::byte> target) {
  transfers_.download(source, target);
  if (loop_guard_) loop_guard_->throw_if_tripped();
}

void VulkanDriver::download_together(std::span<const Download> downloads) {
  transfers_.download_together(downloads);
  if (loop_guard_) loop_guard_->throw_if_tripped();
}

void VulkanDriver::sync() {
  stream_.refuse_while_recording("wait for the GPU");
  download(nullptr, {});
}

std::unique_ptr<runtime::Completion> VulkanDriver::mark_completion() {
  return std::make_unique<TicketCompletion>(stream_, stream_.flush());
}

std::unique_ptr<runtime::Kernel> VulkanDriver::compile(const ir::DeviceProgram& program) {
  return load_program(context_, compiler_, stream_, loop_guard_ ? &*loop_guard_ : nullptr, program);
}

std::string VulkanDriver::source_of(const ir::DeviceProgram& program) const { return kernel_source(program); }

void VulkanDriver::add_counters(Stats& stats) const {
  stats.submissions = stream_.submissions();
  stats.barriers = stream_.barriers();
}

bool VulkanDriver::run(Job& offered) {
  using Pass = ProductForm::Pass;
  runtime::EngineJob& job = runtime::EngineJob::of(offered);
  const ops::Call& call = job.call();
  const auto convolve = [&](Pass pass, const ops::Conv& conv) {
    return job.finish(run_conv(products_, data_gradients_, job.engine(), call, pass, conv, job.arrays()));
  };
  if (const auto* op = std::get_if<ops::Matmul>(&call.op))
    return job.finish(run_matmul(products_, job.engine(), call, *op, job.arrays()));
  if (const auto* op = std::get_if<ops::Conv>(&call.op)) return convolve(Pass::conv, *op);
  if (const auto* op = std::get_if<ops::ConvDataGrad>(&call.op)) return convolve(Pass::data_grad, op->conv);
  if (const auto* op = std::get_if<ops::ConvWeightGrad>(&call.op))
    return convolve(Pass::weight_grad, op->conv);
  const auto* const composite = std::get_if<ops::Composite>(&call.op);
  if (composite == nullptr) return false;
  if (splits_attention(*composite, specs_of(job.arrays())))
    return job.finish(common::attend_in_splits(job.engine(), call, job.arrays()));
  if (gated_recurrences_.takes(*composite, specs_of(job.arrays())))
    return job.finish(gated_recurrences_.run(job.engine(), call, job.arrays()));
  return job.finish(attentions_.run(job.engine(), call, job.arrays()));
}

double VulkanDriver::least_timed_work() const {
  // A software device would take minutes to compile the autotuner's candidates.
  return context_.capabilities().is_software ? std::numeric_limits<double>::infinity()
                                             : Driver::least_timed_work();
}

std::unique_ptr<runtime::CommandGraph> VulkanDriver::record(const std::function<void()>& work) {
  return stream_.record(work);
}

}  // namespace kiln::detail::vulkan
