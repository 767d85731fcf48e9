#include "support/tuning.hpp"

#include <ranges>

namespace kiln::test {

TuningChoice latest_choice(TunedOp op) {
  sync(default_device());
  const std::vector<TuningChoice> choices = tuning_choices();
  for (const TuningChoice& choice : choices | std::views::reverse) {
    if (choice.op == op) return choice;
  }
  throw Error("the tuner has not met such an op");
}

std::vector<std::string> candidates_for(TunedOp op, const std::function<Tensor<>()>& compute) {
  const Forced forced(op, "general");
  const Tensor<> result = compute();
  std::vector<std::string> names;
  for (const TuningChoice::Candidate& candidate : latest_choice(op).candidates)
    names.push_back(candidate.name);
  return names;
}

}  // namespace kiln::test
