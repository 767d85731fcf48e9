#include "ops/lower_program.hpp"

namespace kiln::detail {

using ir::Value;
using ir::Values;

namespace {

void multiply_triangle_at(Grid& grid, const TriangularProduct& op, const Values& at) {
  const int rows = grid.output(0).rank() - 2;
  const Value first = op.is_upper ? at[rows] + 1 : Value(0);
  const Value count = op.is_upper ? grid.output(0).size(rows) - first : at[rows];
  grid.output(0).store(at, grid.sum(count, grid.output(0).dtype(), [&](const Value& i) {
    return grid.input(0).load(with(at, rows + 1, first + i)) * grid.input(1).load(with(at, rows, first + i));
  }));
}

}  // namespace

ir::DeviceProgram lower(const ops::Matmul& /*op*/, const GridSignature& signature) {
  Grid grid("matmul", signature);
  const int last = grid.output(0).rank() - 1;
  return grid.finish([&](const Values& at) {
    grid.output(0).store(at, grid.sum(grid.input(0).size(last), grid.output(0).dtype(), [&](const Value& k) {
      return grid.input(0).load(with(at, last, k)) * grid.input(1).load(with(at, last - 1, k));
    }));
  });
}

ir::DeviceProgram lower(const TriangularProduct& op, const GridSignature& signature) {
  Grid grid("triangular_product", signature);
  return grid.finish([&](const Values& at) { multiply_triangle_at(grid, op, at); });
}

ir::DeviceProgram lower_redo(const TriangularProduct& op, const GridSignature& signature) {
  Grid grid("redo_triangular_product", signature);
  const Grid::Operand& witnesses = grid.input(2);
  const int rows = witnesses.rank() - 2;
  const Value length = grid.number("length");
  return grid.finish(witnesses, [&](const Values& at) {
    const Value first = at[rows] * length;
    const Value end = ir::apply(ir::Fn::minimum, {first + length, grid.output(0).size(rows)});
    grid.unless_finite(witnesses.load(at), first, end,
                       [&](const Value& row) { multiply_triangle_at(grid, op, with(at, rows, row)); });
  });
}

}  // namespace kiln::detail
