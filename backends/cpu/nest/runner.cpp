#include "cpu/nest/runner.hpp"

#include <algorithm>

#include "cpu/nest/tiling.hpp"
#include "cpu/scratch.hpp"
#include "cpu/thread_pool.hpp"

namespace kiln::detail::cpu {
namespace {

/// One thread's walk over some of a launch's strips.
class Task {
 public:
  Task(const Kernels& kernels, const Plan& plan, const runtime::NestLaunch& launch, const Tiling& tiling,
       std::byte* scratch)
      : kernels_(kernels),
        plan_(plan),
        launch_(launch),
        tiling_(tiling),
        scratch_(scratch),
        slots_(reinterpret_cast<void**>(scratch)) {
    slots_[0] = nullptr;
  }

  void run(std::int64_t first_strip, std::int64_t end_strip) {
    if (!plan_.fixed.empty()) execute(plan_.fixed, points());
    if (first_strip > 0) seek(first_strip);
    for (std::int64_t strip = first_strip; strip < end_strip; ++strip) {
      if (launch_.rank > launch_.kept_rank) {
        reduce_strip();
      } else {
        execute(plan_.sweeps.front().per_tile, points());
      }
      advance(0, launch_.kept_rank);
    }
  }

 private:
  /// The lanes that steps work on, from `corner_` on.
  struct Tile {
    int outer_axis;
    int inner_axis;
    std::int64_t outer;
    std::int64_t inner;
  };

  std::int64_t clip(int axis, std::int64_t extent) const {
    return std::clamp<std::int64_t>(launch_.sizes[axis] - corner_[axis], 1, extent);
  }

  Tile points() const {
    const int outer = tiling_.outer_axis();
    const int inner = tiling_.inner_axis();
    return {outer, inner, clip(outer, tiling_.outer()), clip(inner, tiling_.inner())};
  }

  Tile rows() const {
    const int axis = launch_.kept_rank - 1;
    return {axis, axis, 1, clip(axis, tiling_.extent(axis))};
  }

  void seek(std::int64_t strip) {
    for (int axis = launch_.kept_rank - 1; axis >= 0; --axis) {
      const std::int64_t tiles = tiling_.tiles_along(axis);
      corner_[axis] = strip % tiles * tiling_.extent(axis);
      strip /= tiles;
    }
  }

  /// Moves to the next tile along the axes from `first` up to `end`, and from the last one back to the first.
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
      if (!sweep.spreads.empty()) execute(sweep.spreads, points());
      for (std::int64_t tile = 0; tile < tiling_.tiles_per_strip(); ++tile) {
        execute(sweep.per_tile, points());
        advance(launch_.kept_rank, launch_.rank);
      }
    }
    execute(plan_.finish, rows());
  }

  Block block(int operand, const Tile& tile) const {
    const runtime::NestLaunch::PerAxis& strides = launch_.operands[operand].strides;
    return {tile.outer, tile.inner, strides[tile.outer_axis], strides[tile.inner_axis]};
  }

  std::int64_t position(int operand) const {
    const runtime::NestLaunch::PerAxis& strides = launch_.operands[operand].strides;
    std::int64_t sum = corner_[0] * strides[0];
    for (int axis = 1; axis < launch_.rank; ++axis) sum += corner_[axis] * strides[axis];
    return sum;
  }

  std::byte* address(int operand, std::int64_t element_bytes) const {
    return launch_.operands[operand].data + position(operand) * element_bytes;
  }

  /// Chooses where the result of `step` goes.
  void* place(const Step& step, const Tile& tile) const {
    const bool direct = step.destination >= 0 && block(step.destination, tile).is_packed();
    return slots_[step.result] =
               direct ? address(step.destination, step.result_bytes) : scratch_ + step.offset;
  }

  [[gnu::always_inline]] void load(const Step& step, const Tile& tile) const {
    const Block source = block(step.operand, tile);
    std::byte* const memory = address(step.operand, step.operand_bytes);
    if (step.in_place && source.is_packed()) {
      slots_[step.result] = memory;
    } else {
      step.move(place(step, tile), memory, source);
    }
  }

  [[gnu::always_inline]] void store(const Step& step, const Tile& tile) const {
    std::byte* const memory = address(step.operand, step.operand_bytes);
    const void* const values = slots_[step.operands[0]];
    if (values != memory) step.move(memory, values, block(step.operand, tile));
  }

  void execute(const std::vector<Step>& steps, const Tile tile) const {
    const std::int64_t lanes = tile.outer * tile.inner;
    for (const Step& step : steps) {
      const auto [a, b, c] = step.operands;
      switch (step.kind) {
        case Step::Kind::map: step.map(lanes, place(step, tile), slots_[a], slots_[b], slots_[c]); break;
        case Step::Kind::load: load(step, tile); break;
        case Step::Kind::store: store(step, tile); break;
        case Step::Kind::fold: step.fold(slots_[b], slots_[a], tile.outer, tile.inner); break;
        case Step::Kind::constant: step.move(place(step, tile), &step.word, {.inner = lanes}); break;
        case Step::Kind::argument:
          step.move(place(step, tile), &launch_.arguments[step.operand], {.inner = lanes});
          break;
        case Step::Kind::positions:
          kernels_.positions(place(step, tile), launch_.operands[step.operand].start + position(step.operand),
                             block(step.operand, tile));
          break;
        case Step::Kind::spread:
          step.move(place(step, tile), slots_[a],
                    {tile.outer, tile.inner, launch_.by_columns ? 0 : 1, launch_.by_columns ? 1 : 0});
          break;
      }
    }
  }

  const Kernels& kernels_;
  const Plan& plan_;
  const runtime::NestLaunch& launch_;
  const Tiling& tiling_;
  std::byte* scratch_;
  void** slots_;
  /// The coordinates of the current tile's first point.
  runtime::NestLaunch::PerAxis corner_ = {};
};

}  // namespace

void NestRunner::run(const runtime::NestLaunch& launch) {
  const Tiling tiling(launch);
  const Plan::Key key{launch.nest, tiling.fixed_inputs(), launch.by_columns, tiling.tiles_per_strip() == 1};
  const std::size_t hash =
      reinterpret_cast<std::uintptr_t>(key.nest) / alignof(std::max_align_t) + key.fixed_inputs;
  const Plan& plan = plans_.find_or_make(key, hash, [&] { return make_plan(kernels_, key); });

  const std::int64_t strip_cost = plan.cost * tiling.tiles_per_strip() * tiling.outer() * tiling.inner();
  parallel_for(tiling.strips(), grain_for(strip_cost), [&](std::int64_t begin, std::int64_t end) {
    Scratch scratch(plan.scratch_bytes);
    Task(kernels_, plan, launch, tiling, scratch.data()).run(begin, end);
  });
}

}  // namespace kiln::detail::cpu
