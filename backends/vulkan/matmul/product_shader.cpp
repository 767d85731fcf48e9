#include "vulkan/matmul/product_shader.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "vulkan/kernels/sources.hpp"

namespace kiln::detail::vulkan {
namespace {

using Pass = ProductForm::Pass;

/// Whether every packet of a matrix starts at an aligned address, if these steps lead from one to another.
bool is_aligned(const Matrix& matrix, DType dtype, int packet, std::initializer_list<std::int32_t> steps) {
  const auto is_multiple = [&](std::int32_t step) { return step % packet == 0; };
  return matrix.data % std::min<std::size_t>(packet * size_of(dtype), 16) == 0 &&
         is_multiple(matrix.batch_stride) && std::ranges::all_of(steps, is_multiple);
}

}  // namespace

// The tensors of a convolution are dense and channels-last, so their strides are multiples of a group's
// channels.
ProductKey key_of(const ProductForm& form, const ProductParameters& product, const Tiling& tiling) {
  const auto is_packed = [&](const Matrix& matrix, bool along_k, std::int32_t count, bool is_image) {
    if (is_image) return is_aligned(matrix, form.dtype, tiling.packet(), {product.channels.value});
    if (along_k) {
      return matrix.depth_stride == 1 &&
             is_aligned(matrix, form.dtype, tiling.packet(), {product.depth, matrix.stride});
    }
    return matrix.stride == 1 &&
           is_aligned(matrix, form.dtype, tiling.packet(), {count, matrix.depth_stride});
  };
  const bool a_is_image = form.pass != Pass::matmul && form.pass != Pass::weight_grad;
  const WindowAxis& last = product.axes[std::max(form.rank - 1, 0)];
  const bool result_is_packed =
      form.pass == Pass::folded_data_grad
          ? is_aligned(product.result, form.dtype, 4, {last.width.value, last.step, last.first, last.extent})
          : is_aligned(product.result, form.dtype, 4, {product.n, product.result.stride});
  return {.form = form,
          .a_is_packed = is_packed(product.a, form.a_runs_along_k, product.m, a_is_image),
          .b_is_packed = is_packed(product.b, form.b_runs_along_k, product.n, form.pass == Pass::weight_grad),
          .result_is_packed = result_is_packed,
          .tiling = tiling};
}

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
                .shares_within_workgroup = form.has_nest,
                .uses_subgroups = tiling.is_cooperative,
                .matrix_dtype = tiling.is_cooperative ? std::optional(form.dtype) : std::nullopt,
                .may_contract = !form.has_nest};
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
  define("HAS_NEST", int{form.has_nest});
  define("TRIANGLE", static_cast<int>(form.triangle));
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
  if (form.has_nest) shader.text += product_nest_source;
  shader.threads = tiling.threads(device);
  shader.shared_bytes = tiling.shared_bytes(form.dtype);
  return shader;
}

}  // namespace kiln::detail::vulkan
