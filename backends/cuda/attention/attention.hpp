#pragma once

#include <span>

#include "cuda/attention/attention_kernels.hpp"
#include "cuda/attention/row_kernels.hpp"

namespace kiln::detail::cuda {

/// Fused attention and its gradient on one device, which never store the score matrix. It is thread-safe.
class Attentions {
 public:
  Attentions(const PrimaryContext& context, Compiler& compiler)
      : context_(context), kernels_(context, compiler), mask_kernels_(context, compiler) {}

  /// False for other ops, for heads of more than 256 features, and for 2^30 queries or keys in all.
  bool takes(const ops::Composite& op, Specs inputs) const;

  /// Returns no arrays if `takes` rejects the call.
  runtime::Arrays run(runtime::Engine& engine, const ops::Call& call,
                      std::span<const runtime::ArrayRef> inputs);

 private:
  /// Returns a mark for each tile of the mask, as [samples, heads, tiles of queries, tiles of keys].
  runtime::ArrayRef mark_tiles(runtime::Engine& engine, const runtime::Array& mask);

  const PrimaryContext& context_;
  RowKernels<AttentionVariant> kernels_;
  RowKernels<MaskVariant> mask_kernels_;
};

}  // namespace kiln::detail::cuda
