#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "runtime/engine.hpp"
#include "vulkan/api/stream.hpp"
#include "vulkan/compile/pipeline_cache.hpp"
#include "vulkan/matmul/product_shader.hpp"

namespace kiln::detail::vulkan {

/// Whether the product shaders take such tensors.
bool suits_products(const TensorSpec& result, std::span<const runtime::ArrayRef> inputs);

Access access_to(const runtime::Array& array, bool writes);

/// Strides count elements.
Matrix matrix_of(std::int64_t stride, std::int64_t depth_stride, std::int64_t batch_stride);

/// Runs matrix products and convolutions, and keeps their pipelines. Any thread may call.
class Products {
 public:
  Products(LogicalDevice& context, Compiler& compiler, Stream& stream)
      : context_(context), stream_(stream), pipelines_(context, compiler, stream) {}

  /// A candidate "family/tile" for each tiling. It runs `products`, whose a, b and addend are in its inputs,
  /// and which write parts of its result that do not overlap.
  std::vector<runtime::Estimate> estimates(std::string_view family, const ProductForm& form,
                                           const std::vector<ProductParameters>& products);

 private:
  void run(const runtime::Operands& operands, const ProductForm& form, const Tiling& tiling,
           std::span<const ProductParameters> products);
  Launch launch_of(const ProductKey& key, const ProductParameters& product, std::int64_t workgroups);
  void run_in_parts(runtime::Engine& engine, ProductKey key, ProductParameters product,
                    std::span<Access> accesses);

  LogicalDevice& context_;
  Stream& stream_;
  PipelineCache<ProductKey> pipelines_;
};

/// Runs the fastest candidate, or returns no results if the product shaders cannot take the call.
runtime::Arrays run_matmul(Products& products, runtime::Engine& engine, const ops::Call& call,
                           const ops::Matmul& op, std::span<const runtime::ArrayRef> inputs);

}  // namespace kiln::detail::vulkan
