#include "vulkan/matmul/open_products.hpp"

#include <algorithm>
#include <bit>

#include "codegen/work_estimate.hpp"
#include "core/hash.hpp"
#include "vulkan/compile/dialect.hpp"
#include "vulkan/compile/parameter_block.hpp"
#include "vulkan/matmul/epilogue_program.hpp"

namespace kiln::detail::vulkan {
namespace {

using runtime::MatrixProduct;
using runtime::OpenProduct;

ProductSize size_of_product(const MatrixProduct& product) {
  return {1, product.rows, product.columns, product.depth};
}

/// The elements from a factor's first to its last.
std::int64_t reach_of(const MatrixProduct::Factor& factor, std::int64_t kept, std::int64_t depth) {
  return factor.is_k_major ? (kept - 1) * factor.stride + depth : (depth - 1) * factor.stride + kept;
}

Matrix placed(Matrix matrix, const std::byte* data) {
  matrix.data = device_address(data);
  return matrix;
}

Matrix matrix_of_factor(const MatrixProduct::Factor& factor) {
  return placed(factor.is_k_major ? matrix_of(factor.stride, 1, 0) : matrix_of(1, factor.stride, 0),
                factor.data);
}

ProductParameters parameters_of(const OpenProduct& open) {
  const MatrixProduct& product = open.product;
  return {.a = matrix_of_factor(product.a),
          .b = matrix_of_factor(product.b),
          .result = placed(matrix_of(product.columns, 1, 0), open.epilogue.product_memory()),
          .addend = placed(matrix_of(0, 1, 0), product.bias),
          .m = static_cast<std::int32_t>(product.rows),
          .n = static_cast<std::int32_t>(product.columns),
          .depth = static_cast<std::int32_t>(product.depth),
          .part_depth = static_cast<std::int32_t>(product.depth),
          .batch = 1};
}

SmallVector<Access, 16> accesses_of(const OpenProduct& open) {
  const MatrixProduct& product = open.product;
  SmallVector<Access, 16> accesses;
  const auto add = [&](const std::byte* data, std::int64_t elements, bool writes) {
    if (data != nullptr)
      accesses.push_back(
          {device_address(data), static_cast<std::size_t>(elements) * size_of(product.dtype), writes});
  };
  add(product.a.data, reach_of(product.a, product.rows, product.depth), false);
  add(product.b.data, reach_of(product.b, product.columns, product.depth), false);
  add(product.bias, product.columns, false);
  add(open.epilogue.product_memory(), product.rows * product.columns, true);
  return accesses;
}

}  // namespace

// A product of fewer tiles is cut along its sum, and its result stays in the cache anyway.
bool OpenProducts::fills_device(std::int64_t rows, std::int64_t columns) const {
  const Capabilities& device = context_.capabilities();
  return !device.is_software && rows * columns >= std::int64_t{128} * 128 * device.compute_units;
}

// Only the best by its estimate is timed, since each takes a compilation.
std::optional<Tiling> OpenProducts::tiling_for(const OpenProduct& open) const {
  const Capabilities& device = context_.capabilities();
  const MatrixProduct& product = open.product;
  const std::int64_t reach = std::max(reach_of(product.a, product.rows, product.depth),
                                      reach_of(product.b, product.columns, product.depth));
  if (open.prologue != nullptr || product.depth > most_part_depth || reach >= most_product_elements ||
      !EpilogueProgram::suits(open, device))
    return std::nullopt;
  std::vector<Tiling> tilings = tilings_for(device, product.dtype);
  std::erase_if(tilings, [](const Tiling& tiling) { return tiling.slices > 1; });
  return std::ranges::min(tilings, {}, [&](const Tiling& tiling) {
    return estimate_time(device, tiling, size_of_product(product));
  });
}

std::vector<std::string> OpenProducts::kernels_for(const OpenProduct& open) const {
  const std::optional<Tiling> tiling = tiling_for(open);
  if (!tiling) return {};
  return {"tiles/" + name_of(*tiling, context_.capabilities(), open.product.dtype)};
}

bool OpenProducts::launch(const OpenProduct& open, std::string_view /*name*/) {
  const Capabilities& device = context_.capabilities();
  const MatrixProduct& product = open.product;
  const std::optional<Tiling> tiling = tiling_for(open);
  if (!tiling) return false;

  const ProductForm form{.dtype = product.dtype,
                         .a_runs_along_k = product.a.is_k_major,
                         .b_runs_along_k = product.b.is_k_major,
                         .has_addend = product.bias != nullptr,
                         .has_nest = true};
  const ProductParameters own = parameters_of(open);
  const EpilogueProgram program(open, *tiling, device);
  const ParameterList& list = program.parameters();
  const Key key{key_of(form, own, *tiling), open.epilogue.nest->shared_from_this(), list.key};
  const auto pipeline = pipelines_.get(
      key, hash_combine(key.product.hash(), std::bit_cast<std::uintptr_t>(key.nest.get())), [&] {
        Shader shader = product_shader(key.product, device);
        append_function(shader, program.emit(), device);
        return shader;
      });

  ParameterBlock block(std::as_bytes(std::span(&own, 1)).first(form.parameter_bytes()));
  SmallVector<Access, 16> accesses = accesses_of(open);
  const KernelParameters& values = list.values();
  for (std::size_t i = 0; i < values.buffers.size(); ++i) {
    accesses.push_back(
        {device_address(values.buffers[i].address), values.buffers[i].bytes, list.is_output(i)});
    block.add_address(accesses.back().address);
  }
  for (std::size_t i = 0; i < values.arguments.size(); ++i) block.add(values.arguments[i], list.type_of(i));
  // Each of the nest's operands costs as much as a longer sum would.
  const auto depth =
      product.depth + static_cast<std::int64_t>(work_of_access) * std::ssize(open.epilogue.operands);
  const Launch launch{pipeline, count_tiles(*tiling, size_of_product(product)), block.bytes(),
                      work_of_tile(tiling->m, tiling->n, depth)};
  stream_.dispatch({&launch, 1}, accesses);
  return true;
}

}  // namespace kiln::detail::vulkan
