#include "codegen/lower_program.hpp"

namespace kiln::detail {

using ir::Expr;
using ir::Exprs;

namespace {

void multiply_triangle_at(Grid& grid, ops::Matmul::Triangle triangle, const Exprs& at) {
  const int rows = grid.output(0).rank() - 2;
  const bool is_upper = triangle == ops::Matmul::Triangle::upper;
  const Expr first = is_upper ? at[rows] + 1 : Expr(0);
  const Expr count = is_upper ? grid.output(0).size(rows) - first : at[rows];
  grid.output(0).store(at, grid.sum(count, grid.output(0).dtype(), [&](const Expr& i) {
    return grid.input(0).load(with(at, rows + 1, first + i)) * grid.input(1).load(with(at, rows, first + i));
  }));
}

}  // namespace

ir::DeviceProgram lower(const ops::Matmul& /*op*/, const GridSignature& signature) {
  Grid grid("matmul", signature);
  const int last = grid.output(0).rank() - 1;
  return grid.finish([&](const Exprs& at) {
    grid.output(0).store(at, grid.sum(grid.input(0).size(last), grid.output(0).dtype(), [&](const Expr& k) {
      return grid.input(0).load(with(at, last, k)) * grid.input(1).load(with(at, last - 1, k));
    }));
  });
}

ir::DeviceProgram lower(ops::Matmul::Triangle triangle, const GridSignature& signature) {
  Grid grid("triangular_product", signature);
  return grid.finish([&](const Exprs& at) { multiply_triangle_at(grid, triangle, at); });
}

ir::DeviceProgram lower_redo(ops::Matmul::Triangle triangle, const GridSignature& signature) {
  Grid grid("redo_triangular_product", signature);
  const Grid::Operand& witnesses = grid.input(2);
  const int rows = witnesses.rank() - 2;
  const Expr length = grid.number("length");
  return grid.finish(witnesses, [&](const Exprs& at) {
    const Expr first = at[rows] * length;
    const Expr end = ir::apply(ir::Fn::minimum, {first + length, grid.output(0).size(rows)});
    grid.unless_finite(witnesses.load(at), first, end,
                       [&](const Expr& row) { multiply_triangle_at(grid, triangle, with(at, rows, row)); });
  });
}

}  // namespace kiln::detail
