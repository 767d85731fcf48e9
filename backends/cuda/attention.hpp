#pragma once

#include <memory>
#include <span>

#include "cuda/attention_kernels.hpp"
#include "cuda/module.hpp"
#include "kiln/core/append_only_map.hpp"

namespace kiln::detail::cuda {

/// Attention and its gradient on one device, with no matrix of scores in memory. Any thread may call.
class Attentions {
 public:
  Attentions(const Context& context, Compiler& compiler) : context_(context), compiler_(compiler) {}

  /// False for other ops, for heads of more than 256 features, and for 2^30 queries or keys in all.
  bool takes(const ops::Call& call, const TensorSpec& query, const TensorSpec& key,
             const TensorSpec& value) const;

  /// No results for a call that it does not take.
  runtime::Arrays run(runtime::Engine& engine, const ops::Call& call,
                      std::span<const runtime::ArrayRef> inputs);

 private:
  struct Kernel {
    Kernel(const Context& context, const std::string& cubin, const AttentionTiling& tiling);

    Module module;
    Function function;
    std::int64_t block_rows;
  };

  const Kernel& kernel(const AttentionVariant& variant);

  const Context& context_;
  Compiler& compiler_;
  AppendOnlyMap<AttentionVariant, std::unique_ptr<Kernel>, 64> kernels_;
};

}  // namespace kiln::detail::cuda
