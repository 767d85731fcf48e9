#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/run/epilogue.hpp"

// Chooses the tiles of kernels/product_hopper.cu and product_warps.cu, and prints an epilogue into their
// source. kernels/epilogue.cuh explains the terms.
namespace kiln::detail::cuda {

struct ProductTiling {
  static constexpr int rows = 128;

  /// Those that the architecture has for the product, the most promising first.
  static std::vector<ProductTiling> all_for(const runtime::MatrixProduct& product, int sm);

  std::string name() const;
  bool is_for_hopper() const { return sm == 90; }
  /// The widest tile leaves registers for only one warpgroup beside those that multiply.
  int epilogue_warps() const { return columns == 256 ? 4 : 8; }
  int threads() const { return 32 * (epilogue_warps() + (is_for_hopper() ? 8 : 0)); }

  int sm = 0;
  int columns = 0;

  friend bool operator==(const ProductTiling&, const ProductTiling&) = default;
};

/// The compile-time parameters of a kernel.
struct ProductVariant {
  struct Operand {
    runtime::Epilogue::Operand::Kind kind;
    bool has_rows;
    bool has_columns;

    friend bool operator==(const Operand&, const Operand&) = default;
  };

  /// Returns nothing if the epilogue does not suit the tiles.
  static std::optional<ProductVariant> of(const runtime::MatrixProduct& product,
                                          const runtime::Epilogue& epilogue, const ProductTiling& tiling);

  int patch_columns() const { return width == 1 ? 32 : 64; }
  int warps_down() const { return tiling.epilogue_warps() * patch_columns() / tiling.columns; }
  int shared_bytes() const;
  /// The kernel's operands are the stored product if any, the nest's outputs, the product, the nest's other
  /// inputs and its arguments.
  std::string source() const;

  std::size_t hash() const;
  friend bool operator==(const ProductVariant&, const ProductVariant&) = default;

  ProductTiling tiling;
  DType dtype = DType::bf16;
  bool a_is_k_major = true;
  bool b_is_k_major = true;
  bool has_bias = false;
  bool stores_product = false;
  ir::NestRef nest;
  runtime::Epilogue::Lines lines = runtime::Epilogue::Lines::none;
  std::vector<Operand> operands = {};
  int width = 1;
  int stages = 0;
  int rows_ahead = 0;
};

}  // namespace kiln::detail::cuda
