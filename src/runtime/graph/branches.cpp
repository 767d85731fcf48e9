#include "runtime/graph/branches.hpp"

#include <algorithm>
#include <variant>

#include "ops/fused_nests.hpp"

namespace kiln::detail::runtime {

bool suits_main_branch(const ops::Op& op) {
  return std::holds_alternative<ops::Matmul>(op) || std::holds_alternative<ops::ConvWeightGrad>(op);
}

bool suits_side_branch(const ops::Op& op) {
  const auto* const fused = std::get_if<Fused>(&op);
  if (fused == nullptr) return std::holds_alternative<ops::Reduce>(op);
  const auto only_reduces = [](const FusedNests::Member& member) {
    const ir::Nest& nest = *member.nest;
    return nest.reduces && !nest.has_tables && std::ranges::all_of(nest.outputs, &ir::Nest::Output::per_row);
  };
  return !fused->nests->members.empty() && std::ranges::all_of(fused->nests->members, only_reduces);
}

}  // namespace kiln::detail::runtime
