#pragma once

#include <span>
#include <string>

#include "runtime/engine.hpp"
#include "vulkan/api/stream.hpp"
#include "vulkan/compile/pipeline_cache.hpp"

namespace kiln::detail::vulkan {

/// Runs LSTMs, GRUs and their gradients in a half type on cooperative matrices, with one launch for each
/// step. It is thread-safe.
class GatedRecurrences {
 public:
  GatedRecurrences(LogicalDevice& context, Compiler& compiler, Stream& stream)
      : context_(context), stream_(stream), pipelines_(context, compiler, stream) {}

  bool takes(const ops::Composite& op, Specs inputs) const;

  /// The call is one that `takes` accepts.
  runtime::Arrays run(runtime::Engine& engine, const ops::Call& call,
                      std::span<const runtime::ArrayRef> inputs);

 private:
  LogicalDevice& context_;
  Stream& stream_;
  /// The key is the text of the shader's macros.
  PipelineCache<MatrixShaderKey> pipelines_;
};

}  // namespace kiln::detail::vulkan
