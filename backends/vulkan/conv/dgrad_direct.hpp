#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <vector>

#include "common/phase_forms.hpp"
#include "runtime/engine.hpp"
#include "vulkan/api/stream.hpp"
#include "vulkan/compile/pipeline_cache.hpp"

namespace kiln::detail::vulkan {

/// Runs kernels/dgrad_direct.comp: all products of a form in one launch, after one that packs the weights.
/// Any thread may call.
class DirectDataGrad {
 public:
  DirectDataGrad(LogicalDevice& context, Compiler& compiler, Stream& stream)
      : context_(context),
        compiler_(compiler),
        stream_(stream),
        packers_(context, compiler, stream),
        products_(context, compiler, stream) {}

  /// The candidates "FORM/direct/TILE" for dense channels-last arrays. None if the kernel cannot run them.
  std::vector<runtime::Estimate> estimates(const ops::Conv& conv, const common::PhaseForm& form,
                                           const runtime::Operands& operands);

 private:
  struct Plan;
  enum class Layout : std::uint8_t { unknown, expected, other };

  bool has_expected_layout(runtime::Engine& engine, DType dtype);
  void run(const Plan& plan, const runtime::Operands& operands, const runtime::Allocation& packed);

  LogicalDevice& context_;
  Compiler& compiler_;
  Stream& stream_;
  std::atomic<Layout> f16_layout_ = Layout::unknown;
  std::atomic<Layout> bf16_layout_ = Layout::unknown;
  /// The pipelines are keyed by the macros of their shaders.
  PipelineCache<std::string> packers_;
  PipelineCache<MatrixShaderKey> products_;
};

}  // namespace kiln::detail::vulkan
