#pragma once

#include <optional>
#include <span>

#include "kiln/core/append_only_map.hpp"
#include "runtime/engine.hpp"
#include "vulkan/product_shader.hpp"
#include "vulkan/stream.hpp"

namespace kiln::detail::vulkan {

/// While this is set, the thread's products take it instead of `choose_tiling`'s. For tests and tuning.
inline constinit thread_local std::optional<Tiling> forced_tiling;

/// Whether the product shaders take such tensors.
bool suits_products(const TensorSpec& result, std::span<const runtime::ArrayRef> inputs);

/// An array as an operand, with strides in elements.
Matrix matrix_at(const runtime::Array& array, std::int64_t stride, std::int64_t depth_stride,
                 std::int64_t batch_stride);

/// Runs matrix products and convolutions, and keeps their pipelines. Any thread may call.
class Products {
 public:
  Products(Context& context, Compiler& compiler, Stream& stream)
      : context_(context), compiler_(compiler), stream_(stream) {}

  /// Queues products that read `inputs` and write parts of `result` that do not overlap. It sets their
  /// `part_depth`.
  void run(runtime::Engine& engine, const ProductForm& form, std::span<ProductParameters> products,
           std::span<const runtime::ArrayRef> inputs, const runtime::Array& result);

 private:
  Launch launch_of(const ProductKey& key, const ProductParameters& product, std::int64_t workgroups);
  void run_in_parts(runtime::Engine& engine, ProductKey key, ProductParameters product,
                    std::span<Access> accesses);

  Context& context_;
  Compiler& compiler_;
  Stream& stream_;
  AppendOnlyMap<ProductKey, std::unique_ptr<Pipeline>, 64> pipelines_;
};

}  // namespace kiln::detail::vulkan
