#include "ops/lower_program.hpp"

namespace kiln::detail {

using ir::Value;
using ir::Values;

ir::DeviceProgram lower(const ops::Matmul& /*op*/, const GridSignature& signature) {
  Grid grid("matmul", signature);
  const int last = grid.output(0).rank() - 1;
  return grid.finish([&](const Values& at) {
    grid.output(0).store(at, grid.sum(grid.input(0).size(last), grid.output(0).dtype(), [&](const Value& k) {
      return grid.input(0).load(with(at, last, k)) * grid.input(1).load(with(at, last - 1, k));
    }));
  });
}

}  // namespace kiln::detail
