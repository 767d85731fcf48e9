#include "vulkan/matmul/product_shader.hpp"

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "vulkan/kernels/sources.hpp"

namespace kiln::detail::vulkan {

std::size_t ProductKey::hash() const {
  std::uint64_t hash = 0;
  for (const int field : {static_cast<int>(form.pass), static_cast<int>(form.dtype), tiling.m, tiling.n}) {
    hash = hash_combine(hash, field);
  }
  return hash;
}

Shader product_shader(const ProductKey& key, const Capabilities& device) {
  const ProductForm& form = key.form;
  const Tiling& tiling = key.tiling;
  Shader shader{.name = form.pass == ProductForm::Pass::matmul ? "matmul" : "convolution",
                .parameter_bytes = form.parameter_bytes(),
                .uses_float64 = form.dtype == DType::f64,
                .uses_subgroups = tiling.is_cooperative,
                .uses_matrix_unit = tiling.is_cooperative,
                .may_contract = true};
  const auto define = [&](std::string_view macro, const auto& value) {
    shader.text += fmt::format("#define {} {}\n", macro, value);
  };
  define("PASS", static_cast<int>(form.pass));
  define("RANK", form.rank);
  define("ELEMENT_BYTES", size_of(form.dtype));
  define("widen", to_string(form.dtype) + "_from");
  define("narrow", to_string(form.dtype) + "_bits");
  define("A_RUNS_ALONG_K", form.a_runs_along_k);
  define("B_RUNS_ALONG_K", form.b_runs_along_k);
  define("A_IS_PACKED", key.a_is_packed);
  define("B_IS_PACKED", key.b_is_packed);
  define("RESULT_IS_PACKED", key.result_is_packed);
  define("ABSENT_TAP", absent_tap(size_of(form.dtype)));
  define("HAS_ADDEND", int{form.has_addend});
  define("HAS_RELU", int{form.has_relu});
  define("TRIANGLE", static_cast<int>(form.triangle));
  define("NARROWS_PAIRS", int{tiling.is_cooperative && device.rounds_f16});
  shader.text.append(divisor_source).append(product_source);

  if (key.summing_lanes > 0) {
    define("LANES", key.summing_lanes);
    shader.text += product_parts_source;
    shader.threads = ProductKey::summing_threads;
    shader.shared_bytes = 4 * size_of(compute_type(form.dtype)) * shader.threads;
    return shader;
  }

  define("COOPERATIVE", int{tiling.is_cooperative});
  define("TILE_M", tiling.m);
  define("TILE_N", tiling.n);
  define("TILE_K", tiling.k);
  define("SUBTILE_M", tiling.subtile_m);
  define("SUBTILE_N", tiling.subtile_n);
  define("SLICES", tiling.slices);
  define("STAGES", tiling.stages);
  define("STORES_PARTS", int{key.stores_parts});
  shader.text += product_tiles_source;
  shader.text += tiling.is_cooperative ? product_cooperative_source : product_registers_source;
  shader.threads = tiling.threads(device);
  shader.shared_bytes = tiling.shared_bytes(form.dtype);
  return shader;
}

}  // namespace kiln::detail::vulkan
