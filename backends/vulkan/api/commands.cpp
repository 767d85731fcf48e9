#include "vulkan/api/commands.hpp"

#include <algorithm>
#include <cstring>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"

namespace kiln::detail::vulkan {
namespace {

constexpr std::size_t parameter_page_bytes = std::size_t{64} << 10;

constexpr VkPipelineStageFlags own_stages =
    VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
constexpr VkAccessFlags own_writes = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
constexpr VkAccessFlags own_accesses = own_writes | VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT;

}  // namespace

double work_of(const Launch& launch, const Capabilities& device) {
  return launch.work * static_cast<double>(std::max<std::int64_t>(launch.workgroups, device.compute_units));
}

Commands::Commands(LogicalDevice& context) : context_(context) {
  const DeviceApi& api = context.api();
  const VkCommandPoolCreateInfo pool{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                     .queueFamilyIndex = context.queue_family()};
  pool_ = context.create(pool, api.vkCreateCommandPool, api.vkDestroyCommandPool, "create a command pool");
  const VkCommandBufferAllocateInfo buffer{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                           .commandPool = pool_.get(),
                                           .commandBufferCount = 1};
  check(api.vkAllocateCommandBuffers(api.device, &buffer, &handle_), "create a command buffer");
}

void Commands::begin(VkCommandBufferUsageFlags usage) {
  const DeviceApi& api = context_.api();
  check(api.vkResetCommandPool(api.device, pool_.get(), 0), "reset a command buffer");
  const VkCommandBufferBeginInfo info{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, .flags = usage};
  check(api.vkBeginCommandBuffer(handle_, &info), "begin a command buffer");
  bound_ = nullptr;
  work_ = 0;
  parameter_bytes_ = uploaded_bytes_ = 0;
}

void Commands::end() { check(context_.api().vkEndCommandBuffer(handle_), "end a command buffer"); }

void Commands::dispatch(const Launch& launch) {
  const DeviceApi& api = context_.api();
  const auto push = [&](std::size_t offset, std::span<const std::byte> bytes) {
    api.vkCmdPushConstants(handle_, context_.pipeline_layout(), VK_SHADER_STAGE_COMPUTE_BIT,
                           static_cast<std::uint32_t>(offset), static_cast<std::uint32_t>(bytes.size()),
                           bytes.data());
  };
  if (launch.pipeline->has_parameters_in_memory()) {
    const VkDeviceAddress address = keep_parameters(launch.parameters);
    push(sizeof(LaunchHeader), std::as_bytes(std::span(&address, 1)));
  } else {
    push(sizeof(LaunchHeader), launch.parameters);
  }
  if (std::exchange(bound_, launch.pipeline.get()) != launch.pipeline.get()) {
    api.vkCmdBindPipeline(handle_, VK_PIPELINE_BIND_POINT_COMPUTE, launch.pipeline->handle());
  }

  work_ += work_of(launch, context_.capabilities());
  const std::int64_t most = context_.capabilities().most_workgroups;
  for (std::int64_t first = 0; first < launch.workgroups; first += most) {
    const LaunchHeader header{static_cast<std::int32_t>(launch.first_workgroup + first)};
    push(0, std::as_bytes(std::span(&header, 1)));
    api.vkCmdDispatch(handle_, static_cast<std::uint32_t>(std::min(most, launch.workgroups - first)), 1, 1);
  }
}

VkDeviceAddress Commands::keep_parameters(std::span<const std::byte> parameters) {
  if (parameters.size() > parameter_page_bytes) {
    fail("{}: expected at most {} bytes of parameters for a kernel, got {}", context_.capabilities().name,
         parameter_page_bytes, parameters.size());
  }
  auto start = round_up<std::size_t>(parameter_bytes_, 16);
  if (start % parameter_page_bytes + parameters.size() > parameter_page_bytes) {
    start = round_up(start, parameter_page_bytes);
  }
  if (start / parameter_page_bytes == parameter_pages_.size()) {
    parameter_pages_.emplace_back(context_, parameter_page_bytes, MemoryPurpose::parameters);
  }
  parameter_bytes_ = start + parameters.size();
  const Allocation& page = parameter_pages_[start / parameter_page_bytes];
  std::memcpy(page.mapped() + start % parameter_page_bytes, parameters.data(), parameters.size());
  return page.address() + start % parameter_page_bytes;
}

void Commands::upload(std::span<const std::byte> source, Place target) {
  if (!uploads_) uploads_.emplace(context_, upload_bytes, MemoryPurpose::uploads);
  std::memcpy(uploads_->mapped() + uploaded_bytes_, source.data(), source.size());
  copy({uploads_->buffer(), uploaded_bytes_}, target, source.size());
  uploaded_bytes_ += round_up<std::size_t>(source.size(), 256);
}

void Commands::download(Place source, Place target, std::size_t bytes) {
  copy(source, target, bytes);
  barrier(VK_PIPELINE_STAGE_TRANSFER_BIT, VK_ACCESS_TRANSFER_WRITE_BIT, VK_PIPELINE_STAGE_HOST_BIT,
          VK_ACCESS_HOST_READ_BIT);
}

void Commands::copy(Place source, Place target, std::size_t bytes) {
  const VkBufferCopy region{source.offset, target.offset, bytes};
  context_.api().vkCmdCopyBuffer(handle_, source.buffer, target.buffer, 1, &region);
}

void Commands::barrier() { barrier(own_stages, own_writes, own_stages, own_accesses); }

void Commands::barrier_after_all() {
  barrier(VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_ACCESS_MEMORY_WRITE_BIT, own_stages, own_accesses);
}

void Commands::barrier(VkPipelineStageFlags earlier, VkAccessFlags written, VkPipelineStageFlags later,
                       VkAccessFlags accessed) {
  const VkMemoryBarrier memory{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, written, accessed};
  context_.api().vkCmdPipelineBarrier(handle_, earlier, later, 0, 1, &memory, 0, nullptr, 0, nullptr);
}

}  // namespace kiln::detail::vulkan
