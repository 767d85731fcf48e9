#include "vulkan/compile/compiler.hpp"

#include <glslang/Public/ResourceLimits.h>
#include <glslang/Public/ShaderLang.h>
#include <glslang/SPIRV/GlslangToSpv.h>

#include <cstring>
#include <mutex>
#include <string>

#include "core/fail.hpp"

namespace kiln::detail::vulkan {
namespace {

Spirv translate(const std::string& name, const std::string& source) {
  static std::once_flag started;
  std::call_once(started, [] { glslang::InitializeProcess(); });

  glslang::TShader shader(EShLangCompute);
  const char* const text = source.c_str();
  shader.setStrings(&text, 1);
  shader.setEnvInput(glslang::EShSourceGlsl, EShLangCompute, glslang::EShClientVulkan, 100);
  shader.setEnvClient(glslang::EShClientVulkan, glslang::EShTargetVulkan_1_2);
  shader.setEnvTarget(glslang::EShTargetSpv, glslang::EShTargetSpv_1_5);
  const auto rules = static_cast<EShMessages>(EShMsgSpvRules | EShMsgVulkanRules);
  if (!shader.parse(GetDefaultResources(), 460, false, rules)) {
    fail("vulkan: glslang could not compile {}:\n{}", name, shader.getInfoLog());
  }
  glslang::TProgram program;
  program.addShader(&shader);
  if (!program.link(rules)) fail("vulkan: glslang could not link {}:\n{}", name, program.getInfoLog());

  Spirv module;
  glslang::GlslangToSpv(*program.getIntermediate(EShLangCompute), module);
  return module;
}

}  // namespace

Spirv Compiler::compile(const Shader& shader, const Capabilities& device) {
  const std::string source = complete_source(shader, device);
  const glslang::Version version = glslang::GetVersion();
  const std::string key =
      fmt::format("// glslang {}.{}.{}\n{}", version.major, version.minor, version.patch, source);

  Spirv module;
  if (const std::optional<std::string> cached = cache_.load(key)) {
    module.resize(cached->size() / sizeof(module[0]));
    std::memcpy(module.data(), cached->data(), std::span(module).size_bytes());
  } else {
    module = translate(shader.name, source);
    compilations_.fetch_add(1, std::memory_order_relaxed);
    cache_.store(key, {reinterpret_cast<const char*>(module.data()), std::span(module).size_bytes()});
  }

  if (shader.matrix_dtype && device.matrix_unit->is_khr) make_matrices_khr(module);
  if (shader.matrix_dtype == DType::bf16) make_halves_bf16(module);
  std::vector<FloatControl> controls = device.float_controls;
  std::erase_if(controls,
                [&](const FloatControl& control) { return control.bits == 64 && !shader.uses_float64; });
  if (shader.matrix_dtype == DType::f16 && device.rounds_f16) {
    using enum FloatControl::Kind;
    controls.insert(controls.end(), {{keep_specials, 16}, {keep_subnormals, 16}, {round_to_even, 16}});
  }
  request_float_controls(module, controls);
  if (!shader.may_contract) forbid_contraction(module);
  return module;
}

}  // namespace kiln::detail::vulkan
