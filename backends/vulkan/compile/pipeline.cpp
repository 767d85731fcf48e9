#include "vulkan/compile/pipeline.hpp"

#include <optional>
#include <string>

namespace kiln::detail::vulkan {
namespace {

std::string contents_of(const DeviceApi& api, VkPipelineCache cache) {
  std::size_t size = 0;
  check(api.vkGetPipelineCacheData(api.device, cache, &size, nullptr), "read a pipeline cache");
  std::string bytes(size, '\0');
  check(api.vkGetPipelineCacheData(api.device, cache, &size, bytes.data()), "read a pipeline cache");
  return bytes;
}

}  // namespace

// Each pipeline has a cache of its own, so that processes that share the folder never write over each other.
Pipeline::Pipeline(LogicalDevice& context, Compiler& compiler, const Shader& shader)
    : has_parameters_in_memory_(vulkan::has_parameters_in_memory(shader, context.capabilities())) {
  const DeviceApi& api = context.api();
  const Spirv code = compiler.compile(shader, context.capabilities());
  const std::size_t code_bytes = std::span(code).size_bytes();
  const std::string key = "pipeline " + context.gpu().pipeline_key + '\n' +
                          std::string(reinterpret_cast<const char*>(code.data()), code_bytes);
  const std::optional<std::string> saved = compiler.cache().load(key);

  const VkPipelineCacheCreateInfo cache_info{.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                             .initialDataSize = saved ? saved->size() : 0,
                                             .pInitialData = saved ? saved->data() : nullptr};
  const Owned<VkPipelineCache> cache = context.create(cache_info, api.vkCreatePipelineCache,
                                                      api.vkDestroyPipelineCache, "create a pipeline cache");
  const VkShaderModuleCreateInfo module_info{
      .sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, .codeSize = code_bytes, .pCode = code.data()};
  const Owned<VkShaderModule> module =
      context.create(module_info, api.vkCreateShaderModule, api.vkDestroyShaderModule, "load a shader");

  VkComputePipelineCreateInfo info{.sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                   .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                             .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                                             .module = module.get(),
                                             .pName = "main"},
                                   .layout = context.pipeline_layout()};
  const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroup_size{
      .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
      .requiredSubgroupSize = static_cast<std::uint32_t>(context.capabilities().subgroup_size)};
  if (shader.uses_subgroups) {
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
    if (context.capabilities().names_subgroup_size) info.stage.pNext = &subgroup_size;
  }
  VkPipeline pipeline = nullptr;
  check(api.vkCreateComputePipelines(api.device, cache.get(), 1, &info, nullptr, &pipeline),
        "create the pipeline of " + shader.name);
  handle_ = context.own(pipeline, api.vkDestroyPipeline);
  if (!saved) compiler.cache().store(key, contents_of(api, cache.get()));
}

}  // namespace kiln::detail::vulkan
