#pragma once

#include <memory>

#include "kiln/core/append_only_map.hpp"
#include "runtime/engine.hpp"
#include "runtime/phase_forms.hpp"
#include "vulkan/stream.hpp"

namespace kiln::detail::vulkan {

/// Runs kernels/fold_weights.comp. Any thread may call.
class WeightFolder {
 public:
  WeightFolder(Context& context, Compiler& compiler, Stream& stream)
      : context_(context), compiler_(compiler), stream_(stream) {}

  /// The matrices that a form's products multiply by, one after the other, from a dense channels-last weight.
  runtime::ArrayRef fold(runtime::Engine& engine, const runtime::Array& weight, const ops::Window& window,
                         const runtime::PhaseForm& form);

 private:
  const Pipeline& pipeline_for(std::size_t element_bytes);

  Context& context_;
  Compiler& compiler_;
  Stream& stream_;
  AppendOnlyMap<std::size_t, std::unique_ptr<Pipeline>, 4> pipelines_;
};

}  // namespace kiln::detail::vulkan
