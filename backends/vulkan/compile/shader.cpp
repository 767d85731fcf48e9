#include "vulkan/compile/shader.hpp"

#include "core/fail.hpp"
#include "vulkan/kernels/sources.hpp"

namespace kiln::detail::vulkan {
namespace {

void require_support(const Shader& shader, const Capabilities& device) {
  const auto refuse = [&](const std::string& need) {
    fail("{}: the kernel {} needs {}", device.name, shader.name, need);
  };
  if (shader.uses_int64 && !device.features.int64)
    refuse("i64, and the device lacks the feature shaderInt64");
  if (shader.uses_float64 && !device.features.float64) {
    refuse("f64, and the device lacks the feature shaderFloat64");
  }
  if (shader.uses_buffer_int64_atomics && !(device.features.int64 && device.features.buffer_int64_atomics))
    refuse("atomics on i64 or f64, and the device lacks the feature shaderBufferInt64Atomics");
  if (shader.uses_shared_int64_atomics && !(device.features.int64 && device.features.shared_int64_atomics)) {
    refuse(
        "atomics on i64 or f64 in workgroup memory, and the device lacks the feature "
        "shaderSharedInt64Atomics");
  }
  if (shader.threads > device.most_threads) {
    refuse(
        fmt::format("{} threads in a workgroup, and the device has {}", shader.threads, device.most_threads));
  }
  if (shader.shared_bytes > device.most_shared_bytes) {
    refuse(fmt::format("{} bytes of workgroup memory, and the device has {}", shader.shared_bytes,
                       device.most_shared_bytes));
  }
  if (shader.uses_subgroups && (device.subgroup_size == 1 || shader.threads % device.subgroup_size != 0)) {
    refuse(fmt::format("whole subgroups for its {} threads, and the device's have {}", shader.threads,
                       device.subgroup_size));
  }
}

}  // namespace

bool has_parameters_in_memory(const Shader& shader, const Capabilities& device) {
  return sizeof(LaunchHeader) + shader.parameter_bytes > device.most_push_bytes;
}

std::string complete_source(const Shader& shader, const Capabilities& device) {
  require_support(shader, device);
  std::string source = "#version 460\n";
  if (shader.matrix_dtype) {
    source +=
        "#pragma use_vulkan_memory_model\n"
        "#extension GL_KHR_memory_scope_semantics : require\n"
        "#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require\n"
        "#extension GL_NV_cooperative_matrix : require\n";
  }
  const auto define = [&](std::string_view macro, int value) {
    source += fmt::format("#define {} {}\n", macro, value);
  };
  define("THREADS", shader.threads);
  define("PARAMETERS_IN_MEMORY", has_parameters_in_memory(shader, device));
  define("USES_SUBGROUPS", shader.uses_subgroups);
  define("SUBGROUP_SIZE", device.subgroup_size);
  define("HAS_INT64", device.features.int64);
  define("HAS_FLOAT64", shader.uses_float64);
  define("HAS_8_BIT_STORAGE", device.features.storage8);
  define("HAS_16_BIT_STORAGE", device.features.storage16);
  define("SHARES_DEVICE_MEMORY", shader.shares_device_memory);
  define("SHARES_WITHIN_WORKGROUP", shader.shares_within_workgroup);
  define("EXACT_DIVISION", device.divides_exactly);
  define("FUSED_FMA", device.fuses_fma);
  define("USES_INTEGER_DOT", shader.multiplies_bytes && device.features.integer_dot);
  define("HIDES_MASKS", device.needs_hidden_masks);
  if (shader.matrix_dtype) {
    define("COOPERATIVE_KHR", device.matrix_unit->is_khr);
    define("MMA_M", device.matrix_unit->m);
    define("MMA_N", device.matrix_unit->n);
    define("MMA_K", device.matrix_unit->k);
    define("MATRICES_ARE_BF16", shader.matrix_dtype == DType::bf16);
    define("ROUNDS_F16", device.rounds_f16);
  }
  source.append(prelude_source).append(elements_source);
  if (shader.matrix_dtype) source += matrices_source;
  return source.append(shader.text);
}

}  // namespace kiln::detail::vulkan
