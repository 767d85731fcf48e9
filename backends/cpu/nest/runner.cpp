#include "cpu/nest/runner.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "cpu/nest/shortcuts.hpp"
#include "cpu/nest/steps.hpp"
#include "cpu/nest/tiling.hpp"
#include "cpu/scratch.hpp"
#include "cpu/thread_pool.hpp"
#include "kiln/runtime/settings.hpp"

namespace kiln::detail::cpu {
namespace {

/// One thread's walk over some of a launch's strips.
class Walk {
 public:
  Walk(const Plan& plan, const NestLaunch& launch, const Tiling& tiling, const StepRunner& steps)
      : plan_(plan), launch_(launch), tiling_(tiling), steps_(steps) {}

  void run(std::int64_t first_strip, std::int64_t end_strip) {
    // The fixed values are computed for the first tile, since no tile is larger.
    execute_on_points(plan_.fixed);
    if (first_strip > 0) seek(first_strip);
    for (std::int64_t strip = first_strip; strip < end_strip; ++strip) {
      if (launch_.rank > launch_.kept_rank) {
        reduce_strip();
      } else {
        execute(plan_.sweeps.front());
      }
      advance(0, launch_.kept_rank);
    }
  }

 private:
  [[gnu::noinline]] void execute(const std::vector<Step>& steps, const Tile& tile) const {
    steps_.run(steps, tile);
  }

  [[gnu::noinline]] void execute_on_points(const std::vector<Step>& steps) const {
    is_by_lines_ ? steps_.run(steps, LongLines{points()}) : steps_.run(steps, points());
  }

  void execute(const Plan::Sweep& sweep) const {
    if (!sweep.per_line.empty()) execute(sweep.per_line, along(tiling_.outer_axis(), launch_.rank));
    execute_on_points(sweep.per_tile);
  }

  /// An empty row still has one lane, for the fixed values.
  std::int64_t clip(int axis, std::int64_t extent) const {
    return std::clamp<std::int64_t>(launch_.sizes[axis] - corner_[axis], 1, extent);
  }

  Tile points() const {
    const int outer = tiling_.outer_axis();
    const int inner = tiling_.inner_axis();
    return {corner_, launch_.rank, outer, inner, clip(outer, tiling_.outer()), clip(inner, tiling_.inner())};
  }

  /// The tile's first line along `axis`, in a space of `rank` axes.
  Tile along(int axis, int rank) const {
    return {corner_, rank, axis, axis, 1, clip(axis, tiling_.extent(axis))};
  }

  Tile rows() const {
    return tiling_.spans_only_rows() ? points() : along(launch_.kept_rank - 1, launch_.kept_rank);
  }

  void seek(std::int64_t strip) {
    for (int axis = launch_.kept_rank - 1; axis >= 0; --axis) {
      const std::int64_t tiles = tiling_.tiles_along(axis);
      corner_[axis] = strip % tiles * tiling_.extent(axis);
      strip /= tiles;
    }
  }

  /// Moves to the next tile along the axes in [first, end), wrapping around after the last tile.
  void advance(int first, int end) {
    for (int axis = end - 1; axis >= first; --axis) {
      corner_[axis] += tiling_.extent(axis);
      if (corner_[axis] < launch_.sizes[axis]) return;
      corner_[axis] = 0;
    }
  }

  void reduce_strip() {
    for (const Plan::Sweep& sweep : plan_.sweeps) {
      execute(sweep.per_row, rows());
      execute_on_points(sweep.spreads);
      for (std::int64_t tile = 0; tile < tiling_.tiles_per_strip(); ++tile) {
        execute(sweep);
        advance(launch_.kept_rank, launch_.rank);
      }
    }
    execute(plan_.finish, rows());
  }

  const Plan& plan_;
  const NestLaunch& launch_;
  const Tiling& tiling_;
  StepRunner steps_;
  bool is_by_lines_ = tiling_.has_long_lines() && tiling_.outer() > 1;
  PerAxis corner_ = {};
};

/// The part of a launch that has up to `count` positions along `axis`.
NestLaunch slice_of(NestLaunch launch, int axis, std::int64_t first, std::int64_t count) {
  launch.sizes[axis] = std::min(count, launch.sizes[axis] - first);
  for (std::size_t i = 0; i < launch.operands.size(); ++i)
    launch.operands[i].advance(axis, first, launch.nest->dtype_of(i));
  return launch;
}

}  // namespace

void NestRunner::run(const NestLaunch& launch) {
  if (launch.rank == 1 && launch.sizes[0] <= tile_lanes) {
    run_line(launch);
  } else if (launch.nest->scatters) {
    run_scatter(launch);
  } else {
    run_tiles(launch);
  }
}

// The parts of a concatenation share cache lines, so a task takes the same few rows through all of them.
void NestRunner::run(std::span<const NestLaunch> launches) {
  if (launches.size() == 1) return run(launches[0]);
  const std::int64_t rows = launches.empty() ? 0 : launches[0].sizes[0];
  const auto has_same_rows = [&](const NestLaunch& launch) {
    return launch.sizes[0] == rows && !launch.nest->reduces && !launch.nest->scatters;
  };
  std::int64_t row_points = 0;
  for (const NestLaunch& launch : launches) row_points += launch.rows() / std::max<std::int64_t>(rows, 1);
  const std::int64_t step = grain_for(4 * row_points / std::max<std::int64_t>(std::ssize(launches) / 8, 1));
  if (rows < 4 * step || !std::ranges::all_of(launches, has_same_rows)) {
    for (const NestLaunch& launch : launches) run(launch);
    return;
  }
  parallel_for(ceil_div(rows, step), 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t first = begin * step; begin++ < end; first += step) {
      for (const NestLaunch& launch : launches) run_tiles(slice_of(launch, 0, first, step));
    }
  });
}

// A nest has few plans, so they are attached to it and never evicted.
const Plan& NestRunner::plan_for(const Plan::Key& key) const {
  using Plans = AppendOnlyMap<Plan::Key, Plan, 1>;
  auto& plans =
      key.nest->attachments.find_or_make<Plans>(&kernels_, [] { return std::make_shared<Plans>(); });
  return plans.find_or_make(key, 0, [&] { return make_plan(kernels_, key); });
}

void NestRunner::run_line(const NestLaunch& launch) {
  const Plan& plan = plan_for({.nest = launch.nest,
                               .fixed_inputs = 0,
                               .flat_inputs = 0,
                               .lanes = tile_lanes,
                               .by_columns = true,
                               .whole_rows = true,
                               .has_long_lines = true});
  Scratch scratch(plan.scratch_bytes);
  const StepRunner steps(kernels_, launch, nullptr, scratch.data());
  if (!plan.fixed.empty()) steps.run(plan.fixed, Line{launch.sizes[0]});
  steps.run(plan.sweeps.front().per_tile, Line{launch.sizes[0]});
}

// Threads share a scatter by columns, or else by the lines of the tables. With more than two axes a part's
// width decides the order of a sum, and must not depend on the number of threads.
void NestRunner::run_scatter(const NestLaunch& launch) {
  const ir::Nest& nest = *launch.nest;
  const std::span outputs = std::span(launch.operands).subspan(nest.inputs.size());
  const auto cost_along = [&](int axis) {
    return std::ssize(nest.body) * (launch.rows() / launch.sizes[axis]);
  };
  const auto share_out = [&](int axis, std::int64_t width) {
    parallel_for(ceil_div(launch.sizes[axis], width), grain_for(width * cost_along(axis)),
                 [&](std::int64_t begin, std::int64_t end) {
                   for (std::int64_t first = begin * width; begin++ < end; first += width)
                     run_tiles(slice_of(launch, axis, first, width));
                 });
  };
  const int inner = launch.inner_axis();
  if (std::ranges::all_of(outputs, [&](const auto& output) { return output.strides[inner] == 1; })) {
    const auto share =
        round_up<std::int64_t>(ceil_div<std::int64_t>(launch.sizes[inner], get_num_threads()), 16);
    return share_out(inner, launch.rank == 2 ? std::min<std::int64_t>(share, 256) : 32);
  }
  const auto is_apart = [](const NestLaunch::Operand& output) { return output.strides[0] != 0; };
  if (inner > 0 && launch.rows() > 0 && std::ranges::all_of(outputs, is_apart))
    return share_out(0, grain_for(cost_along(0)));
  run_tiles(launch);
}

void NestRunner::run_tiles(const NestLaunch& launch) {
  const Tiling tiling(launch, has_only_bytes(kernels_, *launch.nest));
  const Plan& plan = plan_for({.nest = launch.nest,
                               .fixed_inputs = tiling.fixed_inputs(),
                               .flat_inputs = tiling.flat_inputs(),
                               .lanes = tiling.room(),
                               .by_columns = tiling.by_columns(),
                               .whole_rows = tiling.tiles_per_strip() == 1,
                               .has_long_lines = tiling.has_long_lines()});
  const std::int64_t strip_cost = plan.cost * tiling.tiles_per_strip() * tiling.outer() * tiling.inner();
  // Any two strips of a scatter may add to one element.
  parallel_for(
      tiling.strips(), launch.nest->scatters ? tiling.strips() : grain_for(strip_cost),
      [&](std::int64_t begin, std::int64_t end) {
        Scratch scratch(plan.scratch_bytes);
        Walk(plan, launch, tiling, StepRunner(kernels_, launch, &tiling, scratch.data())).run(begin, end);
      });
}

}  // namespace kiln::detail::cpu
