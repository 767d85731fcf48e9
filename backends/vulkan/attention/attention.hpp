#pragma once

#include <span>
#include <string>

#include "runtime/engine.hpp"
#include "vulkan/api/stream.hpp"
#include "vulkan/compile/pipeline_cache.hpp"

namespace kiln::detail::vulkan {

/// Runs attention and its gradient in a half type on cooperative matrices, with cached pipelines. It is
/// thread-safe.
class Attentions {
 public:
  Attentions(LogicalDevice& context, Compiler& compiler, Stream& stream)
      : context_(context), stream_(stream), pipelines_(context, compiler, stream) {}

  bool takes(const ops::Composite& op, Specs inputs) const;

  /// Returns no arrays if `takes` rejects the call.
  runtime::Arrays run(runtime::Engine& engine, const ops::Call& call,
                      std::span<const runtime::ArrayRef> inputs);

 private:
  LogicalDevice& context_;
  Stream& stream_;
  /// The key is the text of the shader's macros.
  PipelineCache<MatrixShaderKey> pipelines_;
};

}  // namespace kiln::detail::vulkan
