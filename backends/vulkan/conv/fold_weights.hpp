#pragma once

#include <memory>

#include "common/phase_forms.hpp"
#include "runtime/engine.hpp"
#include "vulkan/api/stream.hpp"
#include "vulkan/compile/pipeline_cache.hpp"

namespace kiln::detail::vulkan {

/// Runs kernels/fold_weights.comp. Any thread may call.
class WeightFolder {
 public:
  WeightFolder(LogicalDevice& context, Compiler& compiler, Stream& stream)
      : stream_(stream), pipelines_(context, compiler, stream) {}

  /// The matrices that a form's products multiply by, one after the other, from a dense channels-last weight.
  runtime::ArrayRef fold(runtime::Engine& engine, const runtime::Array& weight, const ops::Window& window,
                         const common::PhaseForm& form);

 private:
  std::shared_ptr<const Pipeline> pipeline_for(std::size_t element_bytes);

  Stream& stream_;
  PipelineCache<std::size_t> pipelines_;
};

}  // namespace kiln::detail::vulkan
