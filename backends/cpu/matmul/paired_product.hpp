#pragma once

#include <cstdint>
#include <functional>

#include "cpu/matmul/panel_product.hpp"

// Products of bf16 on the processor's matrix units, which multiply pairs along the depth and sum in f32. The
// right factor is packed whole. A task packs strips of the left one into its first-level cache as it goes.
namespace kiln::detail::cpu {

/// A factor as its lines, the left one's rows or the right one's columns. One of the strides is 1.
struct PairedFactor {
  const std::byte* data;
  std::int64_t line_stride;
  std::int64_t depth_stride;
};

/// Copies a region of the left factor, whose columns are the depth, to rows that lie `pitch` apart.
using RowPacker = std::function<void(std::byte* target, std::int64_t pitch, const Region& region)>;
/// Sets or takes the sums of a region of the result, whose rows lie `pitch` apart.
using SumsHook = std::function<void(const Region& region, float* sums, std::int64_t pitch)>;

/// Whether the call's result is a product of these sizes that the matrix units would speed up. Its factors
/// are bf16, unless the second is quantized.
bool suits_pairs(const TunedCall& call, std::int64_t rows, std::int64_t columns, std::int64_t depth);

RowPacker rows_of(const TunedCall& call, const PairedFactor& factor);

class PackedPairs {
 public:
  PackedPairs(const TunedCall& call, const PairedFactor& right, std::int64_t columns, std::int64_t depth);

  bool is_finite() const;
  /// Without `start` the sums start from zero. No sum depends on the number of threads.
  void multiply(std::int64_t rows, const RowPacker& left, const SumsHook& start,
                const SumsHook& finish) const;

 private:
  void pack_panel(const PairedFactor& right, std::int64_t column) const;
  std::byte* panel(std::int64_t column, std::int64_t first_term) const;

  const TunedCall& call_;
  std::int64_t columns_;
  std::int64_t depth_;
  std::int64_t panel_stride_;
  Ref<runtime::Allocation> panels_;
};

/// The hook that hands `finish` the transpose of each region.
SumsHook transposing(const TunedCall& call, SumsHook finish);

/// The product of the call's bf16 matrix with a quantized weight, whose columns `weight` unpacks as rows. The
/// f32 `scales`, if there are any, multiply those columns.
runtime::Arrays multiply_quantized_in_pairs(const TunedCall& call, const RowPacker& weight,
                                            const float* scales = nullptr);

/// Runs an `ops::Matmul` that `suits_pairs`.
runtime::Arrays multiply_in_pairs(const TunedCall& call, const ops::Matmul& op);

}  // namespace kiln::detail::cpu
