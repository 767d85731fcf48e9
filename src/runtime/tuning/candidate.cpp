#include "runtime/tuning/candidate.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

namespace kiln::detail::runtime {

Candidates rank_candidates(std::vector<Estimate> estimates, std::size_t most_promising) {
  constexpr double most_error = 1.6;
  std::ranges::sort(estimates, {}, [](const Estimate& estimate) {
    return std::tie(estimate.time, estimate.candidate.name);
  });
  Candidates ranked;
  for (Estimate& estimate : estimates) {
    const bool leads_its_units =
        !estimate.units.empty() &&
        &*std::ranges::find(estimates, estimate.units, &Estimate::units) == &estimate;
    estimate.candidate.is_promising =
        leads_its_units ||
        (ranked.size() < most_promising && estimate.time <= most_error * estimates.front().time);
    ranked.push_back(std::move(estimate.candidate));
  }
  return ranked;
}

}  // namespace kiln::detail::runtime
