#pragma once

#include <memory>
#include <vector>

#include "cuda/compiler.hpp"
#include "cuda/context.hpp"
#include "cuda/conv/dgrad_kernels.hpp"
#include "cuda/conv/problem.hpp"
#include "cuda/module.hpp"
#include "runtime/candidate.hpp"
#include "runtime/device_cache.hpp"
#include "runtime/phase_forms.hpp"

namespace kiln::detail::cuda {

/// The kernels that may suit the form on a GPU of architecture `sm`.
std::vector<DgradVariant> dgrad_variants(const ConvProblem& problem, const runtime::PhaseForm& form, int sm);

/// Kiln's own data gradients on one device. Any thread may call.
class DgradPhases {
 public:
  struct Kernels {
    Kernels(const Context& context, const std::string& image, const DgradTiling& tiling);

    Module module;
    Function pack;
    Function multiply;
  };

  DgradPhases(const Context& context, Compiler& compiler) : context_(context), compiler_(compiler) {}

  /// One for each form and variant. None for other passes, groups, f64, a GPU before sm_80, or tensors of
  /// about 2^31 elements and more.
  runtime::Candidates candidates(const ConvProblem& problem, std::size_t most_promising);

  /// Compiled on first use.
  std::shared_ptr<const Kernels> kernels(const DgradVariant& variant);

  const Gpu& gpu() const { return context_.gpu(); }

 private:
  const Context& context_;
  Compiler& compiler_;
  runtime::DeviceCache<DgradVariant, const Kernels> kernels_{module_cache_bytes};
};

}  // namespace kiln::detail::cuda
