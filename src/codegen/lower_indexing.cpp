#include "codegen/lower_lines.hpp"

namespace kiln::detail {
namespace {

using ir::Expr;
using ir::Exprs;

/// Whether `index` lies in [0, size). An index that does not is written to the fault report.
Expr check_index(Grid& grid, const Expr& index, const Expr& size) {
  const Expr inside = (index >= 0) & (index < grid.builder().convert(size, DType::i64));
  grid.builder().branch(!inside, [&] {
    grid.output(1).store({0}, 1);
    grid.output(1).store({1}, index);
  });
  return inside;
}

class ScatterEmitter {
 public:
  ScatterEmitter(const ScatterProgram& program, Grid& grid)
      : grid_(grid), axis_(program.axis), adds_(program.adds), length_(grid.input(0).size(axis_)) {}

  void put_one(const Exprs& at) {
    update(at, [&](const Exprs& place) {
      const Expr value = grid_.input(1).load(at);
      return adds_ ? grid_.output(0).load(place) + value : value;
    });
  }

  void put_line(const Exprs& line) {
    grid_.builder().loop(0, length_, 1, {}, [&](const Expr& i, const Exprs& nothing) {
      put_one(with(line, axis_, i));
      return nothing;
    });
  }

  /// The last thread of each run of equal indices writes, and adds in source order to match `put_line`.
  void put_run(const Exprs& at, const Expr& steps) {
    const Expr& here = at[axis_];
    const auto index_at = [&](const Expr& i) { return grid_.input(0).load(with(at, axis_, i)); };
    const auto value_at = [&](const Expr& i) {
      const Expr origin = grid_.as_position(grid_.input(2).load(with(at, axis_, i)));
      return grid_.input(1).load(with(at, axis_, origin));
    };
    const Expr index = index_at(here);
    const Expr ends_line = here + 1 == length_;
    grid_.builder().branch(ends_line | (index < index_at(where(ends_line, here, here + 1))), [&] {
      update(at, [&](const Exprs& place) {
        if (!adds_) return value_at(here);
        const Expr is_alone = index_at(where(here > 0, here - 1, here)) < index;
        const Expr first = bisect(grid_, where(is_alone, here, 0), here, where(is_alone, 0, steps),
                                  [&](const Expr& i) { return index_at(i) < index; });
        const auto add = [&](const Expr& i, const Exprs& total) { return Exprs{total[0] + value_at(i)}; };
        return grid_.builder().loop(first, here + 1, 1, {grid_.output(0).load(place)}, add)[0];
      });
    });
  }

 private:
  /// Stores `value(place)` at the place that the index at `at` names.
  void update(const Exprs& at, const std::function<Expr(const Exprs&)>& value) {
    const Expr index = grid_.input(0).load(at);
    grid_.builder().branch(check_index(grid_, index, grid_.output(0).size(axis_)), [&] {
      const Exprs place = with(at, axis_, grid_.as_position(index));
      grid_.output(0).store(place, value(place));
    });
  }

  Grid& grid_;
  int axis_;
  bool adds_;
  Expr length_;
};

}  // namespace

ir::DeviceProgram ScatterProgram::lower(const GridSignature& signature) const {
  Grid grid(adds ? "scatter_add" : "scatter", signature);
  ScatterEmitter emitter(*this, grid);
  return grid.finish(grid.input(0), [&](const Exprs& at) {
    switch (method) {
      case Method::distinct: return emitter.put_one(at);
      case Method::serial: return emitter.put_line(at);
      case Method::sorted: return emitter.put_run(at, grid.number("steps"));
    }
  });
}

}  // namespace kiln::detail
