#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "cpu/kernels/factors.hpp"
#include "kiln/core/dtype.hpp"
#include "kiln/ir/functions.hpp"

// The table of single-threaded loops that this folder provides, once for each instruction set.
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

/// An element-wise loop. The result may alias an operand of equal element size. Unused operands are not read.
using MapLoop = void (*)(std::int64_t lanes, void* result, const void* a, const void* b, const void* c);

/// Copies between a tile and a block, widening or narrowing.
using MoveLoop = void (*)(void* target, const void* source, const Block& block);

/// Copies between two blocks of equal sizes.
using CopyLoop = void (*)(void* target, const Block& to, const void* source, const Block& from);

/// The lines of a table at a tile's points, and an index into each.
struct TableLines {
  void* lines;
  Block block;
  /// The size and the stride of the axis along which the indices select.
  std::int64_t size;
  std::int64_t stride;
  const std::int64_t* indices;
  /// Whether one index serves each line of the block.
  bool is_flat;
  /// What a loop has found out about the indices. It may be kept for the next tile that has the same ones.
  enum class Verdict : std::uint8_t { unchecked, inside, runs };
  Verdict* verdict;
};

/// The forms of an element-wise loop. They are indexed by a bit for each operand that is one value and not a
/// tile, and some are null.
using MapForms = std::array<MapLoop, 8>;

/// The two operands of a comparison, and the values where it holds and where it fails. All four have elements
/// of one size.
struct Selection {
  std::array<const std::byte*, 4> operands;
  /// A bit for each operand that is one value and not a tile.
  unsigned scalars;
};

using SelectLoop = void (*)(std::int64_t lanes, void* result, const Selection& selection);

/// Combines a tile of `outer` by `inner` lanes into `totals`, along one of its two axes. Only a sum of
/// products reads the `factors`.
using FoldLoop = void (*)(void* totals, const void* tile, const void* factors, std::int64_t outer,
                          std::int64_t inner);

/// Copies between a tile and the elements at `positions`, in the lanes where `mask` is set.
using MaskedLoop = void (*)(std::int64_t lanes, void* target, const void* source, const void* positions,
                            const std::uint8_t* mask);

struct FunctionLoops {
  /// Indexed by the operands' compute type; null where the function is undefined. The cheapest functions
  /// also have a loop for u8, which computes as i32 does and wraps.
  PerDType<MapLoop> map;
  /// Set for the functions that cost little more than reading their operands.
  PerDType<const MapForms*> forms;
  /// Set for the comparisons. That of `isnan` takes its operand twice.
  PerDType<SelectLoop> select;
  /// Set for add, mul, maximum and minimum. `fold_inner` gives `outer` totals; `fold_outer` gives `inner`.
  PerDType<FoldLoop> fold_inner;
  PerDType<FoldLoop> fold_outer;
  /// The function's index in `Kernels::chains`, if it has one.
  int link = -1;
};

/// The loops for one dtype in memory.
struct ElementLoops {
  MoveLoop load = nullptr;
  MoveLoop store = nullptr;
  /// Stores a tile whose values need no rounding.
  MoveLoop store_exact = nullptr;
  /// Stores a tile whose elements were never widened.
  MoveLoop store_as_is = nullptr;
  CopyLoop copy = nullptr;
  /// Packs the selected elements as they are stored. Returns false, and does nothing, if an index is outside.
  bool (*look_up)(void* elements, const TableLines& table) = nullptr;
  /// Indexed by the type of the positions, i32 or i64.
  PerDType<MaskedLoop> gather;
  PerDType<MaskedLoop> scatter;
  /// Indexed by the operand's compute type. Converts to this dtype, then widens again.
  PerDType<MapLoop> convert_from;
};

/// A matrix whose rows or whose columns are contiguous, and `stride` elements apart.
struct Matrix {
  const void* data;
  std::int64_t stride;
  bool row_major;
  DType dtype;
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

/// Sets the results of `count` products, which follow each other in memory. The steps between their factors
/// count elements.
struct DirectProducts {
  /// The limit for a second factor.
  static constexpr std::int64_t most_elements = 4096;

  MatrixProduct first;
  std::int64_t count;
  std::int64_t a_step;
  std::int64_t b_step;
  /// A row that is added to every row of the results, or null.
  const void* bias;
};

/// An entry of an indirection table, which replaces index arithmetic: an offset into the image that a window
/// slides over, and an offset into a second array.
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
  bool accumulate = false;
};

/// Pixels of channels-last images, and the taps of their windows. A tap's `other` is its index in the window.
struct PoolWindows {
  std::span<const Offsets> pixels;
  std::span<const Offsets> taps;
  std::int64_t channels;
};

/// A sparse map from rows of x to `outputs` rows of y, as ops/composite/resample.hpp describes it.
struct ResampledRows {
  void* x;
  void* y;
  std::int64_t pitch;
  std::int64_t columns;
  const std::int64_t* positions;
  void* weights;
  std::int64_t taps;
  std::int64_t tap_stride;
  std::int64_t outputs;
};

using ResampleLoop = void (*)(const ResampledRows& rows);

struct Kernels;

/// One query head of a `common::AttentionCall`, which documents the members of the same names.
struct AttentionHead {
  struct Rows {
    void* data = nullptr;
    std::int64_t stride = 0;
  };

  /// A block of `block_rows` queries shares one transposed copy of `block_columns` keys.
  static constexpr std::int64_t block_rows = 192;
  static constexpr std::int64_t block_columns = 256;
  /// The queries whose scores are computed at once: few enough to fit L1 and waste little on a causal mask.
  static constexpr std::int64_t strip_rows = 24;
  /// A whole number of vectors, added because rows a power of two apart would conflict in the cache.
  static constexpr std::int64_t padding = 16;
  static constexpr std::int64_t pitch = block_columns + padding;

  /// The scratch memory holds strips of scores, and then copies of a block's rows.
  std::int64_t strips() const { return gradient.data != nullptr ? 3 : 1; }
  std::int64_t copies() const { return gradient.data != nullptr ? 5 : 2; }
  std::int64_t scratch_elements() const {
    return (strips() * strip_rows + copies() * padded_features()) * pitch;
  }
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
  /// The flat index of the head's first score, which locates its dropout numbers.
  std::int64_t first_score = 0;

  const Kernels* kernels = nullptr;
};

/// Processes `count` queries from `first` on, at most `block_rows`.
using AttentionLoop = void (*)(const AttentionHead& head, std::int64_t first, std::int64_t count,
                               void* scratch);

/// Fourier transforms of up to `RealLoops::vector_lanes` dense signals, one in each lane of the vectors.
struct FourierBlock {
  static constexpr int largest_radix = 257;

  /// The complex points of a signal. A real signal has twice as many, which are taken in pairs.
  std::int64_t points;
  /// Their product is `points`.
  std::span<const int> radices;
  bool is_real;
  bool is_inverse;
  /// The powers of the signal's root of unity, as pairs.
  const void* roots;
  std::int64_t signals;
  const void* source;
  void* target;
  /// Room for `4 * (points + 1)` vectors.
  void* scratch;
  /// If set, the signals are complex and this long, and Bluestein's algorithm convolves them by forward
  /// transforms of `points`. The table has the chirp's pairs, and then those of the filter's spectrum.
  std::int64_t chirp_length = 0;
  const void* chirp = nullptr;
};

/// Up to `RealLoops::vector_lanes` dense square matrices, one in each lane of the vectors.
struct TinySystems {
  static constexpr int largest = 12;

  int size;
  /// Those of the right-hand sides. With none, the matrices are only factored.
  int columns;
  std::int64_t count;
  const void* a;
  /// The right-hand sides, which become the solutions; or room for the LU factors.
  void* result;
  /// For each matrix, the place of its first pivot that is zero, or 0; or LU's swaps. Both count from 1.
  std::int32_t* integers;
};

/// The loops that read a product's second factor as it is stored, and widen it on the way.
struct WeightLoops {
  /// Packs a block, whose inner axis is the columns, into panels that lie `panel_stride` apart. A panel's
  /// rows lie `pitch` apart, and are filled up to whole vectors.
  void (*pack_block)(void* panels, std::int64_t pitch, std::int64_t panel_stride, const void* source,
                     const Block& block) = nullptr;
  /// The product for a row-major `a` of few rows and a column-major `b`, which it reads once and does not
  /// pack.
  void (*dot_products)(const MatrixProduct& product) = nullptr;
  /// The same where `b` is row-major.
  void (*row_products)(const MatrixProduct& product) = nullptr;
};

/// Some columns of an `ops::GroupedMatmul`'s weight. An element is `integer * scale - offset(group)`.
struct GroupedBlock {
  float offset(std::int64_t group) const { return offset_unit * offsets[group]; }

  const std::uint8_t* bytes;
  /// The bytes from one column to the next.
  std::int64_t stride;
  /// Both are dense, with `groups` for each column.
  const float* scales;
  const float* offsets;
  /// If all groups have one zero point, it is this, and the offsets are the scales.
  float offset_unit;
  std::int64_t groups;
  std::int64_t group_size;
  /// The stored scales of the columns that come next, and their bytes for each column. The loops prefetch
  /// them bit by bit, since the hardware does not follow so slow a stream.
  const std::byte* next_scales;
  std::int64_t next_stride;
};

/// The loops for integers of one size.
struct GroupLoops {
  /// A group is a whole number of runs.
  static constexpr int run_length = 32;
  static constexpr int row_multiple = 2 * run_length;

  /// The length to which a row is padded with zeros.
  static constexpr std::int64_t padded_length(std::int64_t groups, std::int64_t group_size) {
    return (groups * group_size + row_multiple - 1) / row_multiple * row_multiple;
  }

  /// Rearranges a padded row, which starts a cache line, for `dot_products`, and appends each group's sum.
  void (*prepare_row)(float* row, std::int64_t groups, std::int64_t group_size) = nullptr;
  /// Sets `c` to the product of prepared rows with the weight, which takes the place of `b`.
  void (*dot_products)(const GroupedBlock& weight, const MatrixProduct& product) = nullptr;
  /// Fills a panel with `count` terms from `first` on, which is a multiple of 32, and up to a word's more.
  void (*pack_panel)(float* panel, const GroupedBlock& weight, std::int64_t columns, std::int64_t first,
                     std::int64_t count) = nullptr;
};

/// `c = a @ b` or `c += a @ b`, for bf16 factors and f32 sums. The depth is whole blocks, and the memory of
/// `a` and `c` has room for whole blocks of rows and columns.
struct PairedProduct {
  static constexpr std::int64_t block = 32;

  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  const void* a;
  std::int64_t a_pitch;
  /// In panels [depth / 2, block, 2], which lie `panel_stride` elements apart.
  const void* b;
  std::int64_t panel_stride;
  float* c;
  std::int64_t c_pitch;
  bool accumulate;
};

/// Sums of a `PairedProduct` on their way to a bf16 result.
struct PairedSums {
  std::int64_t rows;
  std::int64_t columns;
  const float* sums;
  std::int64_t pitch;
  void* target;
  std::int64_t target_pitch;
  const float* bias = nullptr;
  bool has_relu = false;
};

/// The loops for the matrix units. Only the table for AVX-512 has them.
struct PairLoops {
  using Multiply = void (*)(const PairedProduct& product);

  /// Makes a panel of a block whose outer axis is the depth, and fills its pairs and columns up with zeros.
  void (*interleave)(void* panel, const void* source, const Block& rows) = nullptr;
  bool (*are_finite)(const void* elements, std::int64_t count) = nullptr;
  void (*finish)(const PairedSums& sums) = nullptr;
  /// They turn runs of i8, or of weights in groups, into rows of bf16, and may fill those up to whole blocks.
  void (*widen_bytes)(void* rows, std::int64_t pitch, const void* source, const Block& runs) = nullptr;
  void (*dequantize)(void* rows, std::int64_t pitch, const GroupedBlock& weight, int bits, std::int64_t lines,
                     std::int64_t first, std::int64_t terms) = nullptr;
  Multiply in_vectors = nullptr;
  Multiply in_tiles = nullptr;

  /// isa.cpp sets these where the processor can run one of the two. The system may still refuse.
  Multiply multiply = nullptr;
  bool (*is_granted)() = nullptr;
};

/// The tuned loops, for f32 or for f64. The integers have only the first two.
struct RealLoops {
  void (*matrix_product)(const MatrixProduct& product) = nullptr;
  void (*direct_products)(const DirectProducts& products) = nullptr;

  /// The number of elements in a vector, and in a row of a packed panel, which is a few vectors wide.
  std::int64_t vector_lanes = 0;
  std::int64_t panel_width = 0;
  /// `panel[i * panel_width + j] = source[rows[i].other + j]`, with zeros up to a whole vector.
  void (*pack_panel)(void* panel, const void* source, std::span<const Offsets> rows,
                     std::int64_t columns) = nullptr;
  /// Indexed by the dtype in which the second factor is stored.
  PerDType<WeightLoops> weights;
  void (*indirect_product)(const IndirectProduct& product) = nullptr;
  /// A product with too few columns to fill a vector. Each column is a panel of its own, and each term stands
  /// for `run` terms that are consecutive in both `a` and `b`.
  void (*narrow_product)(const IndirectProduct& product, std::int64_t run) = nullptr;
  /// A depthwise product: column `j` reads `a[row.source + term.source + j]`. `b` is one wide panel.
  void (*columnwise_product)(const IndirectProduct& product) = nullptr;

  /// Indexed by the dtype of the chosen taps, u8 or i32.
  PerDType<void (*)(const PoolWindows& windows, const void* x, void* maxima, void* chosen)> max_pool;
  PerDType<void (*)(const PoolWindows& windows, const void* gradient, const void* chosen, void* result)>
      max_pool_grad;

  /// They set y, add to x, and set the weights.
  ResampleLoop resample = nullptr;
  ResampleLoop resample_grad = nullptr;
  ResampleLoop resample_weight_grad = nullptr;

  /// `attend_backward` accumulates into the gradients of the keys and values.
  AttentionLoop attend = nullptr;
  AttentionLoop attend_backward = nullptr;

  void (*fourier)(const FourierBlock& block) = nullptr;
  void (*eliminate)(const TinySystems& systems) = nullptr;
};

struct Kernels {
  FunctionLoops functions[ir::function_count];
  /// Two of add, sub and mul in one pass over f32, each rounded. They are indexed by the outer function, by
  /// which of its operands is the inner function of `a` and `b`, and by that function. The other operand is
  /// `c`.
  const MapForms* chains[3][2][3] = {};
  /// The folds of `add` that multiply on the way, for f32 and f64. Each product is rounded.
  PerDType<FoldLoop> dot_inner;
  PerDType<FoldLoop> dot_outer;
  PerDType<ElementLoops> elements;
  PerDType<RealLoops> reals;
  PairLoops pairs;
  FactorLoops factors;
  GroupLoops four_bits;
  GroupLoops eight_bits;
  /// Fills an i64 tile with the positions of a block's elements.
  void (*positions)(void* tile, std::int64_t start, const Block& block) = nullptr;
  /// Adds a tile of f32 to the selected elements, or returns false like `look_up`.
  bool (*add_to_table)(const TableLines& table, const float* terms) = nullptr;

  const FunctionLoops& function(ir::Fn fn) const { return functions[static_cast<int>(fn)]; }
  FunctionLoops& function(ir::Fn fn) { return functions[static_cast<int>(fn)]; }

  /// Sets `lanes` lanes to the value of the compute type `dtype` at `value`.
  void fill(DType dtype, void* tile, std::int64_t lanes, const void* value) const {
    elements[dtype].load(tile, value, {.inner = lanes});
  }
};

}  // namespace kiln::detail::cpu
