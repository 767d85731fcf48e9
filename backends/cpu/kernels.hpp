#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kiln/core/dtype.hpp"
#include "kiln/ir/functions.hpp"

// What the sources in simd/ offer, once for each instruction set. All of it is single-threaded.
//
// A tile is a packed array of a compute type, with one lane for each point. A bool is a byte, 0 or 1.
namespace kiln::detail::cpu {

template <class T>
struct PerDType {
  T entries[dtype_count] = {};

  T& operator[](DType dtype) { return entries[static_cast<int>(dtype)]; }
  const T& operator[](DType dtype) const { return entries[static_cast<int>(dtype)]; }
};

/// The memory behind a tile: lane `o * inner + i` is element `o * outer_stride + i * inner_stride`.
struct Block {
  std::int64_t outer = 1;
  std::int64_t inner = 1;
  std::int64_t outer_stride = 0;
  std::int64_t inner_stride = 0;

  std::int64_t lanes() const { return outer * inner; }
  bool is_packed() const {
    return (inner_stride == 1 || inner == 1) && (outer_stride == inner || outer == 1);
  }
};

/// Lane by lane. The result may be an operand whose elements have its size. Unused operands are not read.
using MapLoop = void (*)(std::int64_t lanes, void* result, const void* a, const void* b, const void* c);

/// Copies between a tile and a block, widening or narrowing.
using MoveLoop = void (*)(void* target, const void* source, const Block& block);

/// Combines a tile of `outer` by `inner` lanes into `totals`, along one of its two axes.
using FoldLoop = void (*)(void* totals, const void* tile, std::int64_t outer, std::int64_t inner);

/// Copies between a tile and the elements at `positions`, in the lanes where `mask` is set.
using MaskedLoop = void (*)(std::int64_t lanes, void* target, const void* source, const void* positions,
                            const std::uint8_t* mask);

struct FunctionLoops {
  /// By the operands' compute type; null where the function is undefined.
  PerDType<MapLoop> map;
  /// Only add, mul, maximum and minimum have these. `fold_inner` leaves `outer` totals, and `fold_outer`
  /// `inner`.
  PerDType<FoldLoop> fold_inner;
  PerDType<FoldLoop> fold_outer;
};

/// The loops for one dtype in memory.
struct ElementLoops {
  MoveLoop load = nullptr;
  MoveLoop store = nullptr;
  /// By the type of the positions, i32 or i64.
  PerDType<MaskedLoop> gather;
  PerDType<MaskedLoop> scatter;
  /// By the operand's compute type: converts to this dtype, then widens again.
  PerDType<MapLoop> convert_from;
};

/// A matrix whose rows or whose columns are contiguous, and `stride` elements apart.
struct Matrix {
  const void* data;
  std::int64_t stride;
  bool row_major;
};

/// `c += a @ b`, for a row-major `c`.
struct MatrixProduct {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  Matrix a;
  Matrix b;
  void* c;
  std::int64_t c_stride;
};

/// An entry of a table that stands in for index arithmetic: where something lies in the image that a window
/// slides over, and where in one other array.
struct Offsets {
  std::int64_t source;
  std::int64_t other;
};

/// `c[row.other + j]` = the sum over the terms of `a[row.source + term.source] * b[term.other + j]`, for each
/// of the rows and each column `j`. Every pass of a convolution is made of these.
struct IndirectProduct {
  std::span<const Offsets> rows;
  std::span<const Offsets> terms;
  std::int64_t columns;
  const void* a;
  /// In panels of `RealLoops::panel_width` columns, `panel_stride` elements apart.
  const void* b;
  std::int64_t panel_stride;
  void* c;
  /// Whether to add to `c`.
  bool accumulate = false;
};

/// Pixels of channels-last images, and the taps of their windows with each one's number as `other`.
struct PoolWindows {
  std::span<const Offsets> pixels;
  std::span<const Offsets> taps;
  std::int64_t channels;
};

struct Kernels;

/// One query head of `runtime::AttentionCall`, whose names these are.
struct AttentionHead {
  struct Rows {
    void* data = nullptr;
    std::int64_t stride = 0;
  };

  /// A block of so many queries shares one transposed copy of so many keys.
  static constexpr std::int64_t block_rows = 192;
  static constexpr std::int64_t block_columns = 256;
  /// The scores of so many queries are computed at once. They stay in the first-level cache, and few of them
  /// lie above a causal diagonal.
  static constexpr std::int64_t strip_rows = 24;
  /// A whole number of vectors. Rows that are a power of two apart would compete for the same sets of the
  /// cache.
  static constexpr std::int64_t padding = 16;
  static constexpr std::int64_t pitch = block_columns + padding;

  /// Three strips of scores, and five copies of a block's rows.
  std::int64_t scratch_elements() const { return (3 * strip_rows + 5 * padded_features()) * pitch; }
  std::int64_t padded_features() const {
    return ((key_features > value_features ? key_features : value_features) / padding + 1) * padding;
  }

  std::int64_t keys = 0;
  std::int64_t key_features = 0;
  std::int64_t value_features = 0;
  std::int64_t diagonal = 0;
  double scale = 1;
  Rows query, key, value, result, gradient, query_grad, key_grad, value_grad;
  void* peak = nullptr;
  void* log_total = nullptr;

  Rows mask;
  std::int64_t mask_column_stride = 0;
  bool mask_is_bool = false;

  std::uint32_t drop_threshold = 0;
  double factor_of_kept = 1;
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;
  /// The position of the head's first score among all.
  std::int64_t first_score = 0;

  const Kernels* kernels = nullptr;
};

/// Does the queries from `first` on, at most a block of them.
using AttentionLoop = void (*)(const AttentionHead& head, std::int64_t first, std::int64_t count,
                               void* scratch);

/// The tuned loops, for f32 or for f64.
struct RealLoops {
  void (*matrix_product)(const MatrixProduct& product) = nullptr;

  /// The elements in a vector, and in the few vectors that are the width of a panel.
  std::int64_t vector_lanes = 0;
  std::int64_t panel_width = 0;
  /// `panel[i * panel_width + j] = source[rows[i].other + j * column_stride]`, with zeros after `columns`.
  void (*pack_panel)(void* panel, const void* source, std::span<const Offsets> rows, std::int64_t columns,
                     std::int64_t column_stride) = nullptr;
  void (*indirect_product)(const IndirectProduct& product) = nullptr;
  /// For too few columns to fill a vector. Each column is a panel of its own, and each term stands for `run`
  /// terms that are consecutive in both `a` and `b`.
  void (*narrow_product)(const IndirectProduct& product, std::int64_t run) = nullptr;
  /// Each column has its own `a`: column `j` reads `a[row.source + term.source + j]`. `b` is one wide panel.
  void (*columnwise_product)(const IndirectProduct& product) = nullptr;

  /// By the dtype of the chosen taps, u8 or i32.
  PerDType<void (*)(const PoolWindows& windows, const void* x, void* maxima, void* chosen)> max_pool;
  PerDType<void (*)(const PoolWindows& windows, const void* gradient, const void* chosen, void* result)>
      max_pool_grad;

  /// Backward adds to the gradients of the keys and values.
  AttentionLoop attend = nullptr;
  AttentionLoop attend_backward = nullptr;
};

struct Kernels {
  FunctionLoops functions[ir::function_count];
  PerDType<ElementLoops> elements;
  PerDType<RealLoops> reals;
  /// Fills an i64 tile with the positions of a block's elements.
  void (*positions)(void* tile, std::int64_t start, const Block& block) = nullptr;

  const FunctionLoops& function(ir::Fn fn) const { return functions[static_cast<int>(fn)]; }
  FunctionLoops& function(ir::Fn fn) { return functions[static_cast<int>(fn)]; }

  /// Sets `lanes` lanes to the value of the compute type `dtype` at `value`.
  void fill(DType dtype, void* tile, std::int64_t lanes, const void* value) const {
    elements[dtype].load(tile, value, {.inner = lanes});
  }
};

}  // namespace kiln::detail::cpu
