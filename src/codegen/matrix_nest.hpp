#pragma once

#include <map>
#include <utility>
#include <vector>

#include "codegen/parameters.hpp"
#include "ir/nest.hpp"

namespace kiln::detail {

/// A nest over a matrix, with the parameters through which a product's kernel finds its operands.
struct MatrixNest {
  struct Operand {
    ParameterList::Buffer buffer{};
    ParameterList::Number row_stride{};
    ParameterList::Number column_stride{};
    /// How many adjacent columns one load can take, or 0 if all columns are the same element.
    int width = 1;
  };

  const ir::Nest* nest = nullptr;
  /// The nest's last inputs. The kernel has the values of those before them.
  SmallVector<Operand, 4> operands;
  SmallVector<ParameterList::Number, 4> arguments;
};

/// Emits a `MatrixNest`'s values for some adjacent columns of one row. Equal elements share one value.
class MatrixPoint {
 public:
  struct Place {
    ir::Expr row;
    /// It is a multiple of `width`.
    ir::Expr column;
    int width = 1;
  };

  MatrixPoint(ir::ProgramBuilder& builder, const ir::Exprs& numbers, const MatrixNest& nest,
              const Place& place);

  /// Loads the operands now, so that the kernel can do other work while they arrive.
  void load_operands();
  /// Supply the results of reductions by their numbers, and the inputs without memory, before any use of
  /// them.
  void set_totals(const std::map<int, ir::Expr>& totals);
  void set_first_inputs(ir::Exprs inputs) { given_ = std::move(inputs); }

  /// Supplies one input's elements, for a kernel that loads them itself.
  void set_input(std::size_t input, const ir::Exprs& elements);

  const ir::Exprs& value(int number);

 private:
  std::size_t first_operand() const { return nest_.nest->inputs.size() - nest_.operands.size(); }
  ir::Exprs load(std::size_t input);
  ir::Exprs compute(const ir::Nest::Instruction& instruction);
  ir::Exprs repeated(const ir::Expr& value) const {
    ir::Exprs copies(place_.width, value);
    return copies;
  }
  const ir::Expr& number(ParameterList::Number which) const {
    return numbers_[static_cast<std::size_t>(which)];
  }

  ir::ProgramBuilder& builder_;
  const ir::Exprs& numbers_;
  const MatrixNest& nest_;
  Place place_;
  ir::Exprs given_;
  std::vector<ir::Exprs> values_;
};

}  // namespace kiln::detail
