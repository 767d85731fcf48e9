#pragma once

#include "runtime/tuning/candidate.hpp"
#include "vulkan/conv/dgrad_direct.hpp"
#include "vulkan/conv/fold_weights.hpp"
#include "vulkan/matmul/products.hpp"

namespace kiln::detail::vulkan {

/// The candidates for a convolution's data gradient on dense channels-last arrays: a product for each choice
/// of a `common::ConvPhase` on every axis, or fewer products of folded phases. Any thread may call.
class DataGradients {
 public:
  DataGradients(LogicalDevice& context, Compiler& compiler, Stream& stream, Products& products)
      : products_(products), folder_(context, compiler, stream), direct_(context, compiler, stream) {}

  runtime::Candidates candidates(const ops::Conv& conv, const runtime::Operands& operands);

 private:
  /// The candidates "FORM/tiles/TILE", which launch a product shader for each of the form's products.
  std::vector<runtime::Estimate> tiled(const ops::Conv& conv, const common::PhaseForm& form,
                                       const runtime::Operands& operands);

  Products& products_;
  WeightFolder folder_;
  DirectDataGrad direct_;
};

}  // namespace kiln::detail::vulkan
