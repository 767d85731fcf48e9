#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "cuda/matmul/tile_nest.hpp"

// Chooses the tiles of kernels/product_hopper.cu and product_warps.cu, and puts their source together.
// kernels/product_tiles.cuh explains the terms.
namespace kiln::detail::cuda {

struct ProductTiling {
  static constexpr int rows = NestVariant::tile_rows;

  /// Those that the architecture has for the product, the most promising first.
  static std::vector<ProductTiling> all_for(const runtime::OpenProduct& open, int sm);

  std::string name() const;
  bool is_for_hopper() const { return sm == 90; }

  int sm = 0;
  int columns = 0;

  friend bool operator==(const ProductTiling&, const ProductTiling&) = default;
};

/// The compile-time parameters of a kernel.
struct ProductVariant {
  /// Returns nothing if the nests do not suit the tiles.
  static std::optional<ProductVariant> of(const runtime::OpenProduct& open, const ProductTiling& tiling);

  int threads() const;
  int shared_bytes() const;
  /// The kernel's operands are the epilogue's parameters, and then the prologue's.
  std::string source() const;

  std::size_t hash() const;
  friend bool operator==(const ProductVariant&, const ProductVariant&) = default;

  ProductTiling tiling;
  DType dtype = DType::bf16;
  bool a_is_k_major = true;
  bool b_is_k_major = true;
  bool has_bias = false;
  NestVariant epilogue;
  std::optional<NestVariant> prologue = {};
  int stages = 0;
};

}  // namespace kiln::detail::cuda
