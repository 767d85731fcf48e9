#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "kiln/core/append_only_map.hpp"
#include "runtime/engine.hpp"
#include "runtime/phase_forms.hpp"
#include "vulkan/stream.hpp"

namespace kiln::detail::vulkan {

/// Runs kernels/dgrad_direct.comp: all products of a form in one launch, after one that packs the weights.
/// Any thread may call.
class DirectDataGrad {
 public:
  DirectDataGrad(Context& context, Compiler& compiler, Stream& stream)
      : context_(context), compiler_(compiler), stream_(stream) {}

  /// The candidates "FORM/direct/TILE" for dense channels-last arrays. None if the kernel cannot run them.
  std::vector<runtime::Estimate> estimates(const ops::Conv& conv, const runtime::PhaseForm& form,
                                           const runtime::Operands& operands);

 private:
  struct Plan;
  struct Pipelines {
    Pipelines(Context& context, Compiler& compiler, const std::string& macros);

    Pipeline packing;
    Pipeline product;
  };
  enum class Layout : std::uint8_t { unknown, expected, other };

  bool has_expected_layout(runtime::Engine& engine);
  void run(const Plan& plan, const runtime::Operands& operands, const runtime::Buffer& packed);

  Context& context_;
  Compiler& compiler_;
  Stream& stream_;
  std::atomic<Layout> layout_ = Layout::unknown;
  /// By their macros.
  AppendOnlyMap<std::string, std::unique_ptr<Pipelines>, 64> pipelines_;
};

}  // namespace kiln::detail::vulkan
