#include "runtime/about.hpp"

#include <fmt/core.h>
#include <glslang/Public/ShaderLang.h>

#include "vulkan/gpu.hpp"

namespace kiln::detail::vulkan {

runtime::Parts parts() {
  const auto drivers = [] {
    std::string names;
    for (const Gpu& gpu : find_gpus()) {
      names += fmt::format("{}{} {} cooperative matrices", names.empty() ? "" : ", ", gpu.driver,
                           gpu.capabilities.matrix_unit ? "with" : "without");
    }
    return names;
  };
  const glslang::Version version = glslang::GetVersion();
  return {{"drivers", runtime::version_or_reason(drivers)},
          {"glslang", fmt::format("{}.{}.{}", version.major, version.minor, version.patch)}};
}

}  // namespace kiln::detail::vulkan
