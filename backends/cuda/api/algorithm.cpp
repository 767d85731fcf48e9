#include "cuda/api/algorithm.hpp"

#include <fmt/format.h>

#include <utility>

#include "runtime/tuning/key.hpp"

namespace kiln::detail::cuda {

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

runtime::Candidate as_candidate(std::string name, std::shared_ptr<const Algorithm> algorithm) {
  runtime::Candidate candidate{.name = std::move(name),
                               .run = {},
                               .workspace_bytes = algorithm->workspace_bytes(),
                               .retained_bytes = algorithm->retained_bytes()};
  candidate.run = [algorithm = std::move(algorithm)](const runtime::Operands& operands,
                                                     const Ref<runtime::Allocation>& workspace) {
    algorithm->launch(addresses_of(operands), workspace ? workspace->address() : nullptr);
  };
  return candidate;
}

runtime::Candidates as_candidates(std::string_view library, std::size_t version, Algorithms algorithms) {
  runtime::Candidates candidates;
  for (std::unique_ptr<Algorithm>& algorithm : algorithms) {
    candidates.push_back(
        as_candidate(fmt::format("{}/{}", library, candidates.size()), std::move(algorithm)));
    candidates.back().version = std::to_string(version);
  }
  return candidates;
}

}  // namespace kiln::detail::cuda
