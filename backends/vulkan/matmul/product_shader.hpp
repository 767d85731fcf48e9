#pragma once

#include <cstddef>

#include "vulkan/compile/shader.hpp"
#include "vulkan/matmul/product.hpp"
#include "vulkan/matmul/tiling.hpp"

namespace kiln::detail::vulkan {

/// The compile-time parameters of a product shader.
struct ProductKey {
  static constexpr int summing_threads = 256;

  ProductForm form;
  /// Whether each matrix can be loaded or stored as aligned vectors.
  bool a_is_packed = false;
  bool b_is_packed = false;
  bool result_is_packed = false;
  Tiling tiling = {};
  bool stores_parts = false;
  /// In the shader that adds up split-K's parts, this many threads share four results. Otherwise it is 0.
  int summing_lanes = 0;

  std::size_t hash() const;
  friend bool operator==(const ProductKey&, const ProductKey&) = default;
};

ProductKey key_of(const ProductForm& form, const ProductParameters& product, const Tiling& tiling);

Shader product_shader(const ProductKey& key, const Capabilities& device);

}  // namespace kiln::detail::vulkan
