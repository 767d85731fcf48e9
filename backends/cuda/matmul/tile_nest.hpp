#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/run/open_product.hpp"

namespace kiln::detail::cuda {

/// The compile-time parameters of kernels/tile_nest.cuh, which explains the terms.
struct NestVariant {
  static constexpr int tile_rows = 128;

  struct Operand {
    runtime::TileNest::Operand::Kind kind;
    bool has_rows;
    bool has_columns;

    friend bool operator==(const Operand&, const Operand&) = default;
  };

  static NestVariant of(const runtime::Epilogue& epilogue, std::int64_t columns, int tile_columns, int warps);
  static NestVariant of(const runtime::Prologue& prologue, std::int64_t depth, int warps);

  int patch_columns() const { return width == 1 ? 32 : 64; }
  int warps_down() const { return warps * patch_columns() / tile_columns; }
  /// The rows of a tile that each thread has.
  int patch_steps() const { return tile_rows / warps_down() * patch_columns() / (32 * width); }
  int queue_bytes() const;

  /// The parameters are the stored product if any, the nest's outputs, an epilogue's product, the nest's
  /// other inputs and its arguments.
  std::size_t parameter_count() const;
  /// The namespace `name`, whose parameters are the problem's operands from `first` on.
  std::string source(std::string_view name, std::size_t first) const;

  friend bool operator==(const NestVariant&, const NestVariant&) = default;

  ir::NestRef nest;
  runtime::TileNest::Lines lines = runtime::TileNest::Lines::none;
  std::vector<Operand> operands = {};
  int tile_columns = 0;
  int warps = 0;
  int width = 1;
  int rows_ahead = 0;
  /// Which operand of a prologue is the factor.
  std::optional<std::size_t> factor = {};
  /// Whether the tile also goes to device memory: an epilogue's product, or a prologue's factor.
  bool stores_tile = false;
};

}  // namespace kiln::detail::cuda
