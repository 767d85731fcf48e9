#include <algorithm>
#include <bit>

#include "codegen/few_rows/products.hpp"
#include "core/arithmetic.hpp"

namespace kiln::detail {
namespace {

constexpr int usual_threads = 256;
constexpr int most_warps = 32;

/// The number of warps for a team, up to `most`, that takes `stretches` in the fewest rounds with the fewest
/// idle.
int slots_for(std::int64_t stretches, int most) {
  return static_cast<int>(ceil_div(stretches, ceil_div<std::int64_t>(stretches, most)));
}

int warps_in(int threads, const ProductSchedule& schedule) {
  return std::clamp(threads / schedule.subgroup_size, 1, most_warps);
}

int longest_span(const ProductSchedule::Problem& problem, const ProductSchedule& schedule) {
  return ProductSchedule::shared_sums / (schedule.slots * problem.rows * problem.weights);
}

void choose_by_depth(const ProductSchedule::Problem& problem, std::int64_t compute_units,
                     ProductSchedule& schedule) {
  // Integers take more arithmetic and registers for each byte, so half as many threads fit, and each must
  // overlap its loads with its own work.
  schedule.is_pipelined = problem.weight_bits <= 8;
  const int resident_threads = schedule.is_pipelined ? 512 : 1024;

  // The rows' elements stay in registers.
  const int held = std::max(32 / static_cast<int>(std::bit_ceil(static_cast<unsigned>(problem.rows))), 8);
  schedule.width = std::min(schedule.width, held);
  const auto loads =
      ceil_div<std::int64_t>(problem.depth, std::int64_t{schedule.subgroup_size} * schedule.width);
  const int warps = warps_in(usual_threads, schedule);
  schedule.steps = 2 * schedule.width <= held && loads % 2 == 0 && loads > warps ? 2 : 1;
  // Each further column in flight spreads the cost of summing over the lanes.
  const int loads_at_once = problem.weight_bits == 4 && problem.rows == 1 && problem.grants_registers ? 8 : 4;
  schedule.columns = loads_at_once / schedule.steps;

  // Preparing the rows for integers is costly, so one large team does it where two workgroups would repeat
  // it.
  const int most_slots = schedule.is_pipelined
                             ? warps_in(std::min(resident_threads, problem.largest_workgroup), schedule)
                             : warps;
  schedule.slots = slots_for(loads / schedule.steps, most_slots);
  schedule.teams = std::max(warps / schedule.slots, 1);
  schedule.is_one_round = loads <= std::int64_t{schedule.slots} * schedule.steps;

  const int tile = schedule.teams * schedule.columns / problem.weights;
  schedule.pitch = std::max(std::min(longest_span(problem, schedule), schedule.threads()), tile);
  // Each workgroup repeats the prologue, so there are no more of them than run at once.
  const std::int64_t workgroups = compute_units * (resident_threads / schedule.threads());
  const std::int64_t waves = ceil_div(problem.columns, workgroups * (schedule.pitch / tile * tile));
  // In a pipeline, a team that has no columns in the last tile skips it.
  const int multiple = schedule.is_pipelined ? tile / schedule.teams : tile;
  schedule.span = round_up<std::int64_t>(ceil_div(problem.columns, waves * workgroups), multiple);
}

void choose_by_columns(const ProductSchedule::Problem& problem, std::int64_t compute_units,
                       ProductSchedule& schedule) {
  schedule.width = std::min(schedule.width, problem.rows * problem.weights > 4 ? 4 : 8);
  schedule.steps = 8 / problem.weights;
  schedule.slots = warps_in(usual_threads, schedule);
  schedule.pitch = std::min(longest_span(problem, schedule), schedule.threads());
  // The lanes read at least a sector of 32 bytes, and more while that leaves enough workgroups.
  const auto is_short = [&](int span) {
    return span * problem.weight_bits < 256 || problem.columns / span >= 4 * compute_units;
  };
  while (schedule.lanes < schedule.subgroup_size && 2 * schedule.lanes * schedule.width <= schedule.pitch &&
         is_short(schedule.lanes * schedule.width))
    schedule.lanes *= 2;
  schedule.span = std::int64_t{schedule.lanes} * schedule.width;
}

}  // namespace

ProductSchedule ProductSchedule::choose(const Problem& problem, int subgroup_size,
                                        std::int64_t compute_units) {
  ProductSchedule schedule{problem.by_depth, subgroup_size,
                           std::min(problem.alignment, 128 / problem.weight_bits)};
  (problem.by_depth ? choose_by_depth : choose_by_columns)(problem, compute_units, schedule);
  const auto steps = ceil_div<std::int64_t>(problem.depth, schedule.threads() * schedule.sweep_width());
  schedule.sweep_steps = steps * problem.rows <= 8 ? static_cast<int>(steps) : 0;
  return schedule;
}

}  // namespace kiln::detail
