#include "cpu/nest/runner.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "cpu/nest/tables.hpp"
#include "cpu/nest/tiling.hpp"
#include "cpu/scratch.hpp"
#include "cpu/thread_pool.hpp"
#include "kiln/runtime/settings.hpp"

namespace kiln::detail::cpu {
namespace {

using PerAxis = NestLaunch::PerAxis;

/// The lanes that steps work on.
struct Tile {
  /// The coordinates of the first point.
  const PerAxis& corner;
  int rank;
  int outer_axis;
  int inner_axis;
  std::int64_t outer;
  std::int64_t inner;

  Block block(const PerAxis& strides) const {
    return {outer, inner, strides[outer_axis], strides[inner_axis]};
  }

  std::int64_t position(const PerAxis& strides) const {
    std::int64_t sum = corner[0] * strides[0];
    for (int axis = 1; axis < rank; ++axis) sum += corner[axis] * strides[axis];
    return sum;
  }
};

/// A tile that covers a whole one-axis space. Most small ops take this path, which needs no index arithmetic.
struct Line {
  static constexpr std::int64_t outer = 1;
  std::int64_t inner;

  Block block(const PerAxis& strides) const { return {.inner = inner, .inner_stride = strides[0]}; }
  static std::int64_t position(const PerAxis& /*strides*/) { return 0; }
};

class StepRunner {
 public:
  /// `tiling` may be null if the nest does not reduce.
  StepRunner(const Kernels& kernels, const NestLaunch& launch, const Tiling* tiling, std::byte* scratch)
      : kernels_(kernels),
        launch_(launch),
        tiling_(tiling),
        operands_(launch.operands.data()),
        scratch_(scratch),
        slots_(reinterpret_cast<void**>(scratch)) {
    slots_[0] = nullptr;
  }

  template <class Lanes>
  [[gnu::flatten]] void run(const std::vector<Step>& steps, const Lanes tile) const {
    for (const Step& step : steps) {
      const auto [a, b, c] = step.operands;
      if (step.kind == Step::Kind::map) {
        step.map(tile.outer * tile.inner, place(step, tile), slots_[a], slots_[b], slots_[c]);
      } else if (step.kind == Step::Kind::load) {
        load(step, tile);
      } else if (step.kind == Step::Kind::store) {
        store(step, tile);
      } else if (step.kind == Step::Kind::fold) {
        const Block rows = as_rows(tile);
        step.fold(slots_[b], slots_[a], rows.outer, rows.inner);
      } else if (step.kind == Step::Kind::copy) {
        step.elements->copy(address(step.operand, step.operand_bytes, tile),
                            tile.block(operands_[step.operand].strides), address(0, step.operand_bytes, tile),
                            tile.block(operands_[0].strides));
      } else if (step.kind == Step::Kind::gather) {
        gather(step, tile);
      } else if (step.kind == Step::Kind::scatter) {
        scatter_add(kernels_, table_of(step, sizeof(float), tile), static_cast<const float*>(slots_[b]));
      } else {
        fill(step, tile);
      }
    }
  }

 private:
  /// Where each point of a tile finds the lane of its row.
  template <class Lanes>
  Block as_rows(const Lanes& tile) const {
    if (tiling_->spans_only_rows()) return {1, tile.outer * tile.inner, 0, 1};
    return tiling_->by_columns() ? Block{tile.outer, tile.inner, 0, 1} : Block{tile.outer, tile.inner, 1, 0};
  }

  template <class Lanes>
  std::byte* address(int operand, std::int64_t element_bytes, const Lanes& tile) const {
    return operands_[operand].data + tile.position(operands_[operand].strides) * element_bytes;
  }

  template <class Lanes>
  void* place(const Step& step, const Lanes& tile) const {
    const bool direct = step.destination >= 0 && tile.block(operands_[step.destination].strides).is_packed();
    return slots_[step.result] =
               direct ? address(step.destination, step.result_bytes, tile) : scratch_ + step.offset;
  }

  template <class Lanes>
  void load(const Step& step, const Lanes& tile) const {
    const PerAxis& strides = operands_[step.operand].strides;
    std::byte* const memory = address(step.operand, step.operand_bytes, tile);
    if (step.in_place && tile.block(strides).is_packed()) {
      slots_[step.result] = memory;
    } else {
      step.move(place(step, tile), memory, tile.block(strides));
    }
  }

  template <class Lanes>
  void store(const Step& step, const Lanes& tile) const {
    std::byte* const memory = address(step.operand, step.operand_bytes, tile);
    const void* const values = slots_[step.operands[0]];
    if (values != memory) step.move(memory, values, tile.block(operands_[step.operand].strides));
  }

  template <class Lanes>
  TableTile table_of(const Step& step, std::int64_t element_bytes, const Lanes& tile) const {
    const NestLaunch::Operand& table = operands_[step.operand];
    return {{address(step.operand, element_bytes, tile), tile.block(table.strides), table.indexed.size,
             table.indexed.stride, static_cast<const std::int64_t*>(slots_[step.operands[0]]),
             step.has_flat_index},
            reinterpret_cast<std::int64_t*>(table.indexed.report)};
  }

  template <class Lanes>
  void gather(const Step& step, const Lanes& tile) const {
    // The result may take the slot of the indices, so they are read before it is placed.
    const TableTile table = table_of(step, step.operand_bytes, tile);
    cpu::gather(*step.elements, table, step.operand_bytes, step.operand_bytes != step.result_bytes,
                place(step, tile));
  }

  /// Runs the steps that generate or broadcast values: positions, spreads, arguments and constants.
  template <class Lanes>
  void fill(const Step& step, const Lanes& tile) const {
    void* const result = place(step, tile);
    if (step.kind == Step::Kind::positions) {
      const NestLaunch::Operand& index = operands_[step.operand];
      kernels_.positions(result, index.start + tile.position(index.strides), tile.block(index.strides));
    } else if (step.kind == Step::Kind::spread) {
      step.move(result, slots_[step.operands[0]], as_rows(tile));
    } else if (step.kind == Step::Kind::stretch) {
      step.move(result, slots_[step.operands[0]], {tile.outer, tile.inner, 1, 0});
    } else {
      const ir::Word& word = step.kind == Step::Kind::argument ? launch_.arguments[step.operand] : step.word;
      step.move(result, &word, {.inner = tile.outer * tile.inner});
    }
  }

  const Kernels& kernels_;
  const NestLaunch& launch_;
  const Tiling* tiling_;
  const NestLaunch::Operand* operands_;
  std::byte* scratch_;
  void** slots_;
};

/// One thread's walk over some of a launch's strips.
class Walk {
 public:
  Walk(const Plan& plan, const NestLaunch& launch, const Tiling& tiling, const StepRunner& steps)
      : plan_(plan), launch_(launch), tiling_(tiling), steps_(steps) {}

  void run(std::int64_t first_strip, std::int64_t end_strip) {
    // The fixed values are computed for the first tile, since no tile is larger.
    execute(plan_.fixed, points());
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

  void execute(const Plan::Sweep& sweep) const {
    if (!sweep.per_line.empty()) execute(sweep.per_line, along(tiling_.outer_axis(), launch_.rank));
    execute(sweep.per_tile, points());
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
      execute(sweep.spreads, points());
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
    return launch.rank > 1 && launch.sizes[0] == rows && !launch.nest->reduces && !launch.nest->has_tables;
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
                               .whole_rows = true});
  Scratch scratch(plan.scratch_bytes);
  const StepRunner steps(kernels_, launch, nullptr, scratch.data());
  if (!plan.fixed.empty()) steps.run(plan.fixed, Line{launch.sizes[0]});
  steps.run(plan.sweeps.front().per_tile, Line{launch.sizes[0]});
}

// Threads share a scatter by columns. With more than two axes their width decides the order of a sum, and
// must not depend on the number of threads.
void NestRunner::run_scatter(const NestLaunch& launch) {
  const int inner = launch.inner_axis();
  const std::int64_t share =
      round_up<std::int64_t>(ceil_div<std::int64_t>(launch.sizes[inner], get_num_threads()), 16);
  const std::int64_t width = launch.rank == 2 ? std::min<std::int64_t>(share, 256) : 32;
  const ir::Nest& nest = *launch.nest;
  const std::span outputs = std::span(launch.operands).subspan(nest.inputs.size());
  if (std::ranges::any_of(outputs, [&](const auto& output) { return output.strides[inner] != 1; }))
    return run_tiles(launch);

  const std::int64_t columns = launch.sizes[inner];
  const std::int64_t cost = std::ssize(nest.body) * width * (launch.rows() / columns);
  parallel_for(ceil_div(columns, width), grain_for(cost), [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t first = begin * width; begin++ < end; first += width)
      run_tiles(slice_of(launch, inner, first, width));
  });
}

void NestRunner::run_tiles(const NestLaunch& launch) {
  const Tiling tiling(launch);
  const Plan& plan = plan_for({.nest = launch.nest,
                               .fixed_inputs = tiling.fixed_inputs(),
                               .flat_inputs = tiling.flat_inputs(),
                               .lanes = tiling.room(),
                               .by_columns = tiling.by_columns(),
                               .whole_rows = tiling.tiles_per_strip() == 1});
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
