#include "cuda/api/algorithm.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "runtime/tuning/key.hpp"

namespace kiln::detail::cuda {
namespace {

class GatedAlgorithm final : public runtime::LaunchGate::Launchable {
 public:
  struct Parameters {
    Addresses addresses;
    std::byte* workspace;
  };
  using Words = std::array<std::uint64_t, sizeof(Parameters) / sizeof(std::uint64_t)>;

  GatedAlgorithm(const PrimaryContext& context, std::shared_ptr<const Algorithm> algorithm)
      : context_(context), algorithm_(std::move(algorithm)) {}

  void launch(std::span<const std::uint64_t> parameters) const override {
    Words words{};
    std::ranges::copy(parameters, words.begin());
    const auto [addresses, workspace] = std::bit_cast<Parameters>(words);
    const PrimaryContext::Scope scope(context_);
    algorithm_->launch(addresses, workspace);
  }

 private:
  const PrimaryContext& context_;
  std::shared_ptr<const Algorithm> algorithm_;
};

}  // namespace

Addresses addresses_of(const runtime::Operands& operands) {
  std::byte* const first = operands.inputs[0]->data();
  std::byte* const second = operands.inputs[1]->data();
  std::byte* const result = operands.result.data();
  switch (runtime::tuned_op(operands.call)) {
    case TunedOp::conv: return {first, second, result};
    case TunedOp::conv_data_grad: return {result, second, first};
    case TunedOp::conv_weight_grad: return {second, result, first};
    default: break;
  }
  return {first, second, operands.inputs.size() > 2 ? operands.inputs[2]->data() : nullptr, result};
}

runtime::Candidate as_candidate(const PrimaryContext& context, std::string name,
                                std::shared_ptr<const Algorithm> algorithm) {
  runtime::Candidate candidate{.name = std::move(name),
                               .run = {},
                               .workspace_bytes = algorithm->workspace_bytes(),
                               .retained_bytes = algorithm->retained_bytes()};
  const std::shared_ptr<const runtime::LaunchGate::Launchable> gated =
      std::make_shared<GatedAlgorithm>(context, std::move(algorithm));
  candidate.run = [&context, gated](const runtime::Operands& operands,
                                    const Ref<runtime::Allocation>& workspace) {
    const GatedAlgorithm::Parameters parameters{addresses_of(operands),
                                                workspace ? workspace->address() : nullptr};
    context.gate().launch(gated, std::bit_cast<GatedAlgorithm::Words>(parameters));
  };
  return candidate;
}

runtime::Candidates as_candidates(const PrimaryContext& context, std::string_view library,
                                  std::size_t version, Algorithms algorithms) {
  runtime::Candidates candidates;
  for (std::unique_ptr<Algorithm>& algorithm : algorithms) {
    candidates.push_back(
        as_candidate(context, fmt::format("{}/{}", library, candidates.size()), std::move(algorithm)));
    candidates.back().version = std::to_string(version);
  }
  return candidates;
}

}  // namespace kiln::detail::cuda
