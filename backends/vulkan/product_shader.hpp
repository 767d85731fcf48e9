#pragma once

#include <cstddef>

#include "vulkan/product.hpp"
#include "vulkan/shader.hpp"
#include "vulkan/tiling.hpp"

namespace kiln::detail::vulkan {

/// All that one of the product shaders is compiled for.
struct ProductKey {
  static constexpr int summing_threads = 256;

  ProductForm form;
  /// Whether whole packets can be loaded and stored.
  bool a_is_packed = false;
  bool b_is_packed = false;
  bool result_is_packed = false;
  Tiling tiling = {};
  bool stores_parts = false;
  /// Not zero for the shader that adds up parts: the threads that share four results.
  int summing_lanes = 0;

  std::size_t hash() const;
  friend bool operator==(const ProductKey&, const ProductKey&) = default;
};

Shader product_shader(const ProductKey& key, const Capabilities& device);

}  // namespace kiln::detail::vulkan
