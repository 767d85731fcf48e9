#include "ops/lower_lines.hpp"

namespace kiln::detail {
namespace {

using ir::Value;
using ir::Values;

/// Whether `index` lies in [0, size). One that does not is reported.
Value check_index(Grid& grid, const Value& index, const Value& size) {
  const Value inside = (index >= 0) & (index < grid.builder().convert(size, DType::i64));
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

  void put_one(const Values& at) {
    update(at, [&](const Values& place) {
      const Value value = grid_.input(1).load(at);
      return adds_ ? grid_.output(0).load(place) + value : value;
    });
  }

  void put_line(const Values& line) {
    grid_.builder().loop(0, length_, 1, {}, [&](const Value& i, const Values& nothing) {
      put_one(with(line, axis_, i));
      return nothing;
    });
  }

  /// The last thread of each run of equal indices writes. It adds in the order of the source, as `put_line`
  /// does.
  void put_run(const Values& at, const Value& steps) {
    const Value& here = at[axis_];
    const auto index_at = [&](const Value& i) { return grid_.input(0).load(with(at, axis_, i)); };
    const auto value_at = [&](const Value& i) {
      const Value origin = grid_.as_position(grid_.input(2).load(with(at, axis_, i)));
      return grid_.input(1).load(with(at, axis_, origin));
    };
    const Value index = index_at(here);
    const Value ends_line = here + 1 == length_;
    grid_.builder().branch(ends_line | (index < index_at(where(ends_line, here, here + 1))), [&] {
      update(at, [&](const Values& place) {
        if (!adds_) return value_at(here);
        const Value is_alone = index_at(where(here > 0, here - 1, here)) < index;
        const Value first = bisect(grid_, where(is_alone, here, 0), here, where(is_alone, 0, steps),
                                   [&](const Value& i) { return index_at(i) < index; });
        const auto add = [&](const Value& i, const Values& total) { return Values{total[0] + value_at(i)}; };
        return grid_.builder().loop(first, here + 1, 1, {grid_.output(0).load(place)}, add)[0];
      });
    });
  }

 private:
  /// Stores `value(place)` at the place that the index at `at` names.
  void update(const Values& at, const std::function<Value(const Values&)>& value) {
    const Value index = grid_.input(0).load(at);
    grid_.builder().branch(check_index(grid_, index, grid_.output(0).size(axis_)), [&] {
      const Values place = with(at, axis_, grid_.as_position(index));
      grid_.output(0).store(place, value(place));
    });
  }

  Grid& grid_;
  int axis_;
  bool adds_;
  Value length_;
};

}  // namespace

ir::DeviceProgram GatherProgram::lower(const GridSignature& signature) const {
  Grid grid("gather", signature);
  return grid.finish([&](const Values& at) {
    const Value index = grid.input(1).load(at);
    const Value inside = check_index(grid, index, grid.input(0).size(axis));
    const Value position = grid.as_position(where(inside, index, 0));
    grid.output(0).store(at, where(inside, grid.input(0).load(with(at, axis, position)), 0));
  });
}

ir::DeviceProgram ScatterProgram::lower(const GridSignature& signature) const {
  Grid grid(adds ? "scatter_add" : "scatter", signature);
  ScatterEmitter emitter(*this, grid);
  return grid.finish(grid.input(0), [&](const Values& at) {
    switch (method) {
      case Method::distinct: return emitter.put_one(at);
      case Method::serial: return emitter.put_line(at);
      case Method::sorted: return emitter.put_run(at, grid.number("steps"));
    }
  });
}

}  // namespace kiln::detail
