#pragma once

#include <memory>
#include <optional>

#include "common/few_queries.hpp"
#include "kiln/vulkan.hpp"
#include "ops/few_rows.hpp"
#include "runtime/driver.hpp"
#include "vulkan/api/context.hpp"
#include "vulkan/api/stream.hpp"
#include "vulkan/attention/attention.hpp"
#include "vulkan/attention/gated_recurrence.hpp"
#include "vulkan/compile/compiler.hpp"
#include "vulkan/compile/loop_guard.hpp"
#include "vulkan/conv/dgrad_phases.hpp"
#include "vulkan/matmul/open_products.hpp"
#include "vulkan/transfer.hpp"

namespace kiln::detail::vulkan {

/// A point on a device's timeline.
class TicketCompletion final : public runtime::Completion {
 public:
  TicketCompletion(Stream& stream, Ticket ticket) : stream_(stream), ticket_(ticket) {}

  Ticket ticket() const { return ticket_; }
  bool is_reached() const override { return stream_.timeline().has_reached(ticket_); }
  void wait() const override { stream_.wait(ticket_); }

 private:
  Stream& stream_;
  Ticket ticket_;
};

class VulkanDriver final : public Driver, public runtime::OpenProductDriver {
 public:
  /// Creates a logical device on `gpu`, unless the application's is given.
  VulkanDriver(Gpu gpu, const Vulkan::Options& options, const Vulkan::ExternalDevice* external = nullptr);
  ~VulkanDriver() override { stream_.drain(); }

  DeviceTraits traits() const override;
  std::byte* allocate(std::size_t bytes) override { return memory_.allocate(bytes); }
  void release(std::byte* address, std::size_t bytes) noexcept override;
  void upload(std::span<const std::byte> source, std::byte* target) override;
  void download(const std::byte* source, std::span<std::byte> target) override;
  void download_together(std::span<const Download> downloads) override;
  void sync() override;
  void flush() override { stream_.flush(); }
  std::unique_ptr<runtime::Completion> mark_completion() override;

  std::unique_ptr<runtime::Kernel> compile(const ir::DeviceProgram& program) override;
  std::string source_of(const ir::DeviceProgram& program) const override;
  std::int64_t compilations() const override { return compiler_.compilations(); }
  void add_counters(Stats& stats) const override;
  bool run(Job& offered) override;
  runtime::Arrays run_open_product(runtime::Engine& engine, const ops::Call& call,
                                   std::span<runtime::ArrayRef> inputs) override {
    return open_products_.run_fastest(engine, call, inputs);
  }
  bool takes_whole(const ops::Composite& op, Specs inputs) const override {
    return attentions_.takes(op, inputs) || gated_recurrences_.takes(op, inputs) ||
           splits_attention(op, inputs) || FewRows::of(op, inputs);
  }
  std::unique_ptr<runtime::CommandGraph> record(const std::function<void()>& work) override;
  bool is_recording() const override { return stream_.is_recording(); }
  double least_timed_work() const override;

  LogicalDevice& context() { return context_; }
  Stream& stream() { return stream_; }
  TensorMemory& memory() { return memory_; }

 private:
  /// The kernel shares a key's features among the lanes of a subgroup.
  bool splits_attention(const ops::Composite& op, Specs inputs) const {
    return context_.capabilities().subgroup_size >= 8 && common::FewQueries::takes(op, inputs);
  }

  Vulkan::Options options_;
  LogicalDevice context_;
  Compiler compiler_{runtime::DiskCache::for_user("vulkan")};
  TensorMemory memory_{context_};
  Stream stream_{context_, options_.tasks_max};
  Transfers transfers_{context_, stream_, memory_};
  Products products_{context_, compiler_, stream_};
  OpenProducts open_products_{context_, compiler_, stream_};
  DataGradients data_gradients_{context_, compiler_, stream_, products_};
  Attentions attentions_{context_, compiler_, stream_};
  GatedRecurrences gated_recurrences_{context_, compiler_, stream_};
  std::optional<LoopGuard> loop_guard_;
};

}  // namespace kiln::detail::vulkan
