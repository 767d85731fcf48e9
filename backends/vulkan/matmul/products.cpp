#include "vulkan/matmul/products.hpp"

#include <algorithm>
#include <array>
#include <string>

#include "codegen/work_estimate.hpp"
#include "core/arithmetic.hpp"

namespace kiln::detail::vulkan {
namespace {

ProductSize size_of_product(const ProductParameters& product) {
  return {product.batch, product.m, product.n, product.depth};
}

/// Products that run side by side fill the device together.
ProductSize size_together(std::span<const ProductParameters> products) {
  ProductSize size = size_of_product(products[0]);
  size.batch *= std::ssize(products);
  size.depth = 0;
  for (const ProductParameters& product : products) size.depth += product.depth;
  size.depth /= std::ssize(products);
  return size;
}

}  // namespace

bool suits_products(const TensorSpec& result, std::span<const runtime::ArrayRef> inputs) {
  const auto is_small = [](const runtime::ArrayRef& input) {
    return std::max(input->shape().numel(), input->layout().reach()) < most_product_elements;
  };
  return is_floating(result.dtype) && result.shape.numel() < most_product_elements &&
         std::ranges::all_of(inputs, is_small);
}

Access access_to(const runtime::Array& array, bool writes) {
  return {device_address(array.data()), array.bytes_reached(), writes};
}

Matrix matrix_of(std::int64_t stride, std::int64_t depth_stride, std::int64_t batch_stride) {
  return {0, static_cast<std::int32_t>(stride), static_cast<std::int32_t>(depth_stride),
          static_cast<std::int32_t>(batch_stride)};
}

std::vector<runtime::Estimate> Products::estimates(std::string_view family, const ProductForm& form,
                                                   const std::vector<ProductParameters>& products) {
  const Capabilities& device = context_.capabilities();
  std::vector<runtime::Estimate> estimates;
  for (const Tiling& tiling : tilings_for(device, form.dtype)) {
    const auto run_tiled = [=, this](const runtime::Operands& operands,
                                     const Ref<runtime::Allocation>& /*workspace*/) {
      run(operands, form, tiling, products);
    };
    estimates.push_back(
        estimate_of(device, form.dtype, tiling, size_together(products),
                    {.name = std::string(family), .run = run_tiled, .version = context_.gpu().pipeline_key}));
  }
  return estimates;
}

void Products::run(const runtime::Operands& operands, const ProductForm& form, const Tiling& tiling,
                   std::span<const ProductParameters> products) {
  const Capabilities& device = context_.capabilities();
  SmallVector<Access, 4> accesses;
  for (const runtime::ArrayRef& input : operands.inputs) accesses.push_back(access_to(*input, false));
  accesses.push_back(access_to(operands.result, true));

  ProductSize together = size_together(products);
  SmallVector<ProductParameters, 4> placed;
  for (const ProductParameters& product : products) placed.push_back(product);
  SmallVector<Launch, 4> launches;
  for (ProductParameters& product : placed) {
    product.a.data += accesses[0].address;
    product.b.data += accesses[1].address;
    if (form.has_addend) product.addend.data += accesses[2].address;
    product.result.data += accesses.back().address;
    together.depth = product.depth;
    product.part_depth = static_cast<std::int32_t>(choose_part_depth(device, tiling, together));
    const ProductKey key = key_of(form, product, tiling);
    if (product.part_depth < product.depth) {
      run_in_parts(operands.engine, key, product, accesses);
    } else {
      launches.push_back(launch_of(key, product, count_tiles(tiling, size_of_product(product))));
    }
  }
  if (!launches.empty()) stream_.dispatch(launches, accesses);
}

Launch Products::launch_of(const ProductKey& key, const ProductParameters& product, std::int64_t workgroups) {
  const double work = key.summing_lanes == 0
                          ? work_of_tile(key.tiling.m, key.tiling.n, product.part_depth)
                          : work_of_access * 4 * ProductKey::summing_threads *
                                ceil_div(ceil_div(product.depth, product.part_depth), key.summing_lanes);
  return {pipelines_.get(key, key.hash(), [&] { return product_shader(key, context_.capabilities()); }),
          workgroups, std::as_bytes(std::span(&product, 1)).first(key.form.parameter_bytes()), work};
}

void Products::run_in_parts(runtime::Engine& engine, ProductKey key, ProductParameters product,
                            std::span<Access> accesses) {
  const std::int64_t parts = ceil_div(product.depth, product.part_depth);
  const std::int64_t packets = std::int64_t{product.batch} * product.m * ceil_div(product.n, 4);
  const std::size_t bytes = parts * packets * 4 * size_of(compute_type(key.form.dtype));
  const Ref<runtime::Allocation> scratch = engine.allocate(bytes);
  const Access stored{device_address(scratch->address()), bytes, true};

  ProductKey summing{.form = key.form, .result_is_packed = key.result_is_packed};
  summing.form.a_runs_along_k = summing.form.b_runs_along_k = true;
  summing.summing_lanes = parts > 64 ? 32 : 4;
  ProductParameters sum = product;
  sum.a.data = stored.address;

  key.stores_parts = true;
  key.form.has_addend = key.form.has_relu = key.result_is_packed = false;
  product.result.data = stored.address;

  const std::array launches = {
      launch_of(key, product, parts * count_tiles(key.tiling, size_of_product(product))),
      launch_of(summing, sum,
                ceil_div<std::int64_t>(packets * summing.summing_lanes, ProductKey::summing_threads))};
  stream_.dispatch({&launches[0], 1}, std::array{accesses[0], accesses[1], stored});
  SmallVector<Access, 3> rest{{stored.address, bytes, false}};
  for (const Access& access : accesses.subspan(2)) rest.push_back(access);
  stream_.dispatch({&launches[1], 1}, rest);
}

}  // namespace kiln::detail::vulkan
