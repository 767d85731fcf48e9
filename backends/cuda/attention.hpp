#pragma once

#include <span>

#include "cuda/attention_kernels.hpp"
#include "cuda/row_kernels.hpp"

namespace kiln::detail::cuda {

/// Attention and its gradient on one device, with no matrix of scores in memory. Any thread may call.
class Attentions {
 public:
  Attentions(const Context& context, Compiler& compiler) : kernels_(context, compiler) {}

  /// False for other ops, for heads of more than 256 features, and for 2^30 queries or keys in all.
  bool takes(const ops::Call& call, const TensorSpec& query, const TensorSpec& key,
             const TensorSpec& value) const;

  /// No results for a call that it does not take.
  runtime::Arrays run(runtime::Engine& engine, const ops::Call& call,
                      std::span<const runtime::ArrayRef> inputs);

 private:
  RowKernels<AttentionVariant> kernels_;
};

}  // namespace kiln::detail::cuda
