#include "ops/lower_program.hpp"

namespace kiln::detail {
namespace {

using ir::Value;
using ir::Values;

Values with(Values coordinates, int axis, const Value& value) {
  coordinates[axis] = value;
  return coordinates;
}

/// Whether `index` lies in [0, size). One that does not is reported.
Value check_index(Grid& grid, const Value& index, const Value& size) {
  const Value inside = (index >= 0) & (index < grid.builder().convert(size, DType::i64));
  grid.builder().branch(!inside, [&] {
    grid.output(1).store({0}, 1);
    grid.output(1).store({1}, index);
  });
  return inside;
}

}  // namespace

ir::Program lower(const ops::Gather& op, const GridSignature& signature) {
  Grid grid("gather", signature);
  return grid.finish([&](const Values& at) {
    const Value index = grid.input(1).load(at);
    const Value inside = check_index(grid, index, grid.input(0).size(op.axis));
    const Value position = grid.as_position(where(inside, index, 0));
    grid.output(0).store(at, where(inside, grid.input(0).load(with(at, op.axis, position)), 0));
  });
}

ir::Program lower(const ops::ScatterAdd& op, const GridSignature& signature) {
  Grid grid("scatter_add", signature);
  const Grid::Operand& target = grid.output(0);
  return grid.finish([&](const Values& line) {
    grid.builder().loop(0, grid.input(0).size(op.axis), 1, {}, [&](const Value& i, const Values& nothing) {
      const Value index = grid.input(0).load(with(line, op.axis, i));
      grid.builder().branch(check_index(grid, index, target.size(op.axis)), [&] {
        const Values at = with(line, op.axis, grid.as_position(index));
        target.store(at, target.load(at) + grid.input(1).load(with(line, op.axis, i)));
      });
      return nothing;
    });
  });
}

ir::Program lower(const ops::Matmul& /*op*/, const GridSignature& signature) {
  Grid grid("matmul", signature);
  const int last = grid.output(0).rank() - 1;
  return grid.finish([&](const Values& at) {
    grid.output(0).store(at, grid.sum(grid.input(0).size(last), grid.output(0).dtype(), [&](const Value& k) {
      return grid.input(0).load(with(at, last, k)) * grid.input(1).load(with(at, last - 1, k));
    }));
  });
}

}  // namespace kiln::detail
