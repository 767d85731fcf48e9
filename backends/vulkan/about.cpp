#include "runtime/about.hpp"

#include <fmt/format.h>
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
  runtime::Parts parts = {{"drivers", runtime::version_or_reason(drivers)},
                          {"glslang", fmt::format("{}.{}.{}", version.major, version.minor, version.patch)}};
  try {
    for (const Gpu& gpu : query_gpus()) {
      if (!gpu.obstacle.empty()) parts.emplace_back("passed over", gpu.hardware + ": " + gpu.obstacle);
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the line of the drivers reports it.
  }
  return parts;
}

}  // namespace kiln::detail::vulkan
