#pragma once

#include <memory>
#include <vector>

#include "common/phase_forms.hpp"
#include "cuda/api/context.hpp"
#include "cuda/compile/compiler.hpp"
#include "cuda/compile/module.hpp"
#include "cuda/conv/dgrad_kernels.hpp"
#include "cuda/conv/problem.hpp"
#include "runtime/cache/device_cache.hpp"
#include "runtime/tuning/candidate.hpp"

namespace kiln::detail::cuda {

/// The kernels that may suit the form on a GPU of architecture `sm`.
std::vector<DgradVariant> dgrad_variants(const ConvProblem& problem, const common::PhaseForm& form, int sm);

/// Kiln's own data gradients on one device. Any thread may call.
class DgradPhases {
 public:
  struct Kernels {
    Kernels(const PrimaryContext& context, const std::string& image, const DgradTiling& tiling);

    Module module;
    Function pack;
    Function multiply;
  };

  DgradPhases(const PrimaryContext& context, Compiler& compiler) : context_(context), compiler_(compiler) {}

  /// Lists a candidate for each form and variant. There are none for other passes, groups, f64, a GPU before
  /// sm_80, or tensors of about 2^31 elements and more.
  runtime::Candidates candidates(const ConvProblem& problem, std::size_t most_promising);

  /// Compiles the variant on its first use.
  std::shared_ptr<const Kernels> kernels(const DgradVariant& variant);

  const Gpu& gpu() const { return context_.gpu(); }

 private:
  const PrimaryContext& context_;
  Compiler& compiler_;
  runtime::DeviceCache<DgradVariant, const Kernels> kernels_{module_cache_bytes};
};

}  // namespace kiln::detail::cuda
