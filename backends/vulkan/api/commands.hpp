#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>

#include "vulkan/api/memory.hpp"
#include "vulkan/compile/pipeline.hpp"

namespace kiln::detail::vulkan {

/// One run of a pipeline.
struct Launch {
  /// The pipeline is shared, so that no cache can evict it before the launch is queued.
  std::shared_ptr<const Pipeline> pipeline;
  std::int64_t workgroups = 0;
  /// The parameters are laid out as the shader declares them.
  std::span<const std::byte> parameters;
  /// About what one workgroup does, as `WorkEstimate` counts it.
  double work = 0;
  /// This is not zero for the later parts of a launch that was split between submissions.
  std::int64_t first_workgroup = 0;
};

/// Returns the work of all workgroups. Too few to fill the compute units count as if they did.
double work_of(const Launch& launch, const Capabilities& device);

/// A command buffer, with the host-written memory that its commands read. One thread uses it at a time.
class Commands {
 public:
  /// The most that one command buffer uploads: little enough to stay in the host's cache.
  static constexpr std::size_t upload_bytes = std::size_t{2} << 20;

  explicit Commands(LogicalDevice& context);

  /// Forgets the earlier commands, which must have ended.
  void begin(VkCommandBufferUsageFlags usage);
  void end();
  VkCommandBuffer handle() const { return handle_; }

  void dispatch(const Launch& launch);
  /// The estimated work of the launches so far.
  double work() const { return work_; }

  bool can_upload(std::size_t bytes) const { return uploaded_bytes_ + bytes <= upload_bytes; }
  void upload(std::span<const std::byte> source, Place target);
  /// Copies to mapped memory, for the host to read once the commands have ended.
  void download(Place source, Place target, std::size_t bytes);

  /// Makes Kiln's later commands wait for its earlier ones, or for everyone's on the queue.
  void barrier();
  void barrier_after_all();

 private:
  void barrier(VkPipelineStageFlags earlier, VkAccessFlags written, VkPipelineStageFlags later,
               VkAccessFlags accessed);
  void copy(Place source, Place target, std::size_t bytes);
  VkDeviceAddress keep_parameters(std::span<const std::byte> parameters);

  LogicalDevice& context_;
  Owned<VkCommandPool> pool_;
  VkCommandBuffer handle_ = nullptr;
  const Pipeline* bound_ = nullptr;
  double work_ = 0;

  std::deque<Allocation> parameter_pages_;
  /// This counts through the pages as if they were one buffer.
  std::size_t parameter_bytes_ = 0;
  std::optional<Allocation> uploads_;
  std::size_t uploaded_bytes_ = 0;
};

}  // namespace kiln::detail::vulkan
