#pragma once

#include "vulkan/api/context.hpp"
#include "vulkan/compile/compiler.hpp"
#include "vulkan/compile/shader.hpp"

namespace kiln::detail::vulkan {

/// A shader as the device's machine code, which is kept on disk beside its SPIR-V. The device must have
/// finished with a pipeline before it is destroyed.
class Pipeline {
 public:
  Pipeline(LogicalDevice& context, Compiler& compiler, const Shader& shader);

  VkPipeline handle() const { return handle_.get(); }
  bool has_parameters_in_memory() const { return has_parameters_in_memory_; }

 private:
  Owned<VkPipeline> handle_;
  bool has_parameters_in_memory_;
};

}  // namespace kiln::detail::vulkan
