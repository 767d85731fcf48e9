#include "cuda/conv/dgrad_phases.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "core/arithmetic.hpp"
#include "cuda/api/algorithm.hpp"
#include "cuda/conv/dgrad_gather.hpp"
#include "cuda/conv/dgrad_plan.hpp"

namespace kiln::detail::cuda {
namespace {

constexpr int hopper = 90;
constexpr int oldest_architecture = 80;
/// The workspace starts with the persistent kernel's tile counter, padded to this. The packed weights follow.
constexpr std::size_t counter_bytes = 256;

class PhasesAlgorithm final : public Algorithm {
 public:
  PhasesAlgorithm(DgradPhases& owner, const DgradVariant& variant, const DgradPlan& plan,
                  const std::optional<DgradGather>& gather)
      : owner_(owner), variant_(variant), plan_(plan), gather_(gather) {}

  std::size_t workspace_bytes() const override {
    return counter_bytes + plan_.packed_steps() * variant_.tiling.columns * dgrad_line_bytes;
  }

  void launch(const Addresses& addresses, std::byte* workspace) const override {
    const auto [dx, weight, dy, unused] = addresses;
    std::byte* const packed = workspace + counter_bytes;
    const std::shared_ptr<const DgradPhases::Kernels> kernels = owner_.kernels(variant_);
    kernels->pack.launch_with(plan_.packed_steps(), plan_, weight, packed, workspace);
    if (!variant_.tiling.is_for_hopper())
      return kernels->multiply.launch_with(plan_.tiles(), plan_, dy, weight, packed, dx);
    kernels->multiply.launch_with(std::min<std::int64_t>(plan_.tiles(), owner_.gpu().multiprocessors), plan_,
                                  gather_->tensor_map(dy, variant_.tiling.rows), dy, weight, packed, dx,
                                  workspace);
  }

 private:
  DgradPhases& owner_;
  DgradVariant variant_;
  DgradPlan plan_;
  std::optional<DgradGather> gather_;
};

std::string name_of(const common::PhaseForm& form, const DgradTiling& tiling) {
  return fmt::format("{}/{}/{}x{}", form.name, tiling.is_for_hopper() ? "hopper" : "warps", tiling.rows,
                     tiling.columns);
}

/// Returns cycles, by a model fitted to an H100. A step takes the tensor cores' time or the L2 cache's,
/// whichever is longer. Two consumers hide most of the epilogue.
double estimate_time(const ConvProblem& problem, const common::PhaseForm& form, const DgradPlan& plan,
                     const DgradTiling& tiling, const Gpu& gpu) {
  const double results = tiling.rows * tiling.columns;
  const double step =
      std::max(results / (tiling.is_for_hopper() ? 32 : 20), 3.5 * tiling.rows + 2 * tiling.columns);
  const double steps = static_cast<double>(form.all_taps()) * plan.lines / plan.products;
  const double storing =
      results * static_cast<double>(size_of(problem.dtype)) / (tiling.consumers == 2 ? 48 : 16);
  return static_cast<double>(ceil_div<std::int64_t>(plan.tiles(), gpu.multiprocessors)) *
         (steps * step + storing);
}

}  // namespace

std::vector<DgradVariant> dgrad_variants(const ConvProblem& problem, const common::PhaseForm& form, int sm) {
  const std::int64_t columns = problem.in_channels * form.width();
  const auto chunk_elements = static_cast<int>(16 / size_of(problem.dtype));
  const DgradVariant common{
      .dtype = problem.dtype,
      .tf32 = problem.tf32,
      .rank = problem.window.rank,
      .packet = static_cast<int>(std::gcd(form.packet(problem.window, problem.in_channels), chunk_elements)),
      .dy_is_aligned = problem.out_channels % chunk_elements == 0 && problem.alignments[2] >= 16};
  // kernels/tensor_cores.cuh has a `wgmma` for each width that this can return.
  const auto fitted = [&](std::int64_t most) {
    const std::int64_t step = columns > 64 ? 32 : std::max(16, 4 * common.packet);
    return static_cast<int>(round_up(ceil_div(columns, ceil_div(columns, most)), step));
  };
  std::vector<DgradVariant> variants;
  const auto add = [&](const DgradTiling& tiling) { variants.emplace_back(common).tiling = tiling; };

  const bool uses_tensor_cores = problem.dtype != DType::f32 || problem.tf32;
  if (sm == hopper && uses_tensor_cores && common.dy_is_aligned) {
    add({.rows = 128, .columns = fitted(128), .m_tiles = 2, .consumers = 2});
    add({.rows = 64, .columns = fitted(128), .m_tiles = 1, .consumers = 2});
    add({.rows = 256, .columns = fitted(128), .m_tiles = 2, .consumers = 1});
    if (columns > 128) add({.rows = 128, .columns = fitted(256), .m_tiles = 1, .consumers = 1});
  }
  add({.rows = 128, .columns = fitted(uses_tensor_cores ? 128 : 64), .m_tiles = 2});
  return variants;
}

DgradPhases::Kernels::Kernels(const PrimaryContext& context, const std::string& image,
                              const DgradTiling& tiling)
    : module(context, image),
      pack(module.function("kiln_dgrad_pack", 2 * tiling.columns)),
      multiply(
          module.function("kiln_dgrad", tiling.threads(),
                          {.shared_bytes = tiling.shared_bytes(), .starts_early = tiling.is_for_hopper()})) {}

std::shared_ptr<const DgradPhases::Kernels> DgradPhases::kernels(const DgradVariant& variant) {
  return kernels_.find_or_make(variant, variant.hash(), [&] {
    const auto made = std::make_shared<const Kernels>(
        context_, compiler_.image("dgrad", dgrad_kernels(variant)), variant.tiling);
    return CacheEntry<const Kernels>{made, made->module.bytes()};
  });
}

runtime::Candidates DgradPhases::candidates(const ConvProblem& problem, std::size_t most_promising) {
  if (problem.pass != ConvProblem::Pass::data_grad || problem.groups != 1 || problem.dtype == DType::f64 ||
      gpu().sm < oldest_architecture || problem.alignments[0] < 16 || !has_small_indices(problem)) {
    return {};
  }
  std::vector<runtime::Estimate> estimates;
  for (const common::PhaseForm& form : common::phase_forms(problem.window, problem.in_channels)) {
    const std::optional<DgradGather> gather = DgradGather::of(problem, form);
    for (const DgradVariant& variant : dgrad_variants(problem, form, gpu().sm)) {
      const std::optional<DgradPlan> plan = plan_dgrad(problem, form, variant.tiling);
      if (!plan || (variant.tiling.is_for_hopper() && !gather)) continue;
      estimates.push_back({as_candidate(context_, name_of(form, variant.tiling),
                                        std::make_shared<PhasesAlgorithm>(*this, variant, *plan, gather)),
                           estimate_time(problem, form, *plan, variant.tiling, gpu())});
    }
  }
  return runtime::rank_candidates(std::move(estimates), most_promising);
}

}  // namespace kiln::detail::cuda
