#pragma once

#include <span>
#include <string>

#include "runtime/engine.hpp"
#include "vulkan/pipeline_cache.hpp"
#include "vulkan/stream.hpp"

namespace kiln::detail::vulkan {

/// Runs attention and its gradient in f16 on the matrix units, and keeps the pipelines. Any thread may call.
class Attentions {
 public:
  Attentions(Context& context, Compiler& compiler, Stream& stream)
      : context_(context), stream_(stream), pipelines_(context, compiler, stream) {}

  bool takes(const ops::Call& call, const TensorSpec& query, const TensorSpec& key,
             const TensorSpec& value) const;

  /// Nothing, unless it `takes` the call.
  runtime::Arrays run(runtime::Engine& engine, const ops::Call& call,
                      std::span<const runtime::ArrayRef> inputs);

 private:
  Context& context_;
  Stream& stream_;
  /// By their macros.
  PipelineCache<std::string> pipelines_;
};

}  // namespace kiln::detail::vulkan
