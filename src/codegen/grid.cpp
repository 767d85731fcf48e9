#include "codegen/grid.hpp"

#include <fmt/format.h>

#include <limits>

namespace kiln::detail {

using ir::Expr;
using ir::Exprs;

std::vector<ir::Word> grid_arguments(std::int64_t threads, std::span<const Layout* const> operands) {
  std::vector<ir::Word> arguments{static_cast<ir::Word>(threads)};
  for (const Layout* layout : operands) {
    for (int axis = 0; axis < layout->shape.rank(); ++axis) {
      arguments.push_back(static_cast<ir::Word>(layout->shape[axis]));
      // The stride of an axis of size 1 is arbitrary, and need not fit the type of positions.
      arguments.push_back(static_cast<ir::Word>(layout->shape[axis] > 1 ? layout->strides[axis] : 0));
    }
  }
  return arguments;
}

Expr Grid::Operand::position(const Exprs& coordinates) const {
  Expr position = 0;
  for (std::size_t axis = 0; axis < strides_.size(); ++axis)
    position = position + coordinates[axis] * strides_[axis];
  return position;
}

Expr Grid::Operand::load(const Exprs& coordinates) const {
  return builder_->load(buffer_, position(coordinates));
}

Expr Grid::Operand::load_if(const Expr& inside, const Exprs& coordinates) const {
  return builder_->load(buffer_, where(inside, position(coordinates), 0));
}

void Grid::Operand::store(const Exprs& coordinates, const Expr& value) const {
  builder_->store(buffer_, position(coordinates), {value});
}

Exprs Grid::Operand::load_run(const Exprs& coordinates) const {
  return builder_->load(buffer_, position(coordinates), run_length_);
}

Exprs Grid::Operand::load_run_if(const Expr& inside, const Exprs& coordinates) const {
  return builder_->load(buffer_, where(inside, position(coordinates), 0), run_length_);
}

void Grid::Operand::store_run(const Exprs& coordinates, const Exprs& values) const {
  builder_->store(buffer_, position(coordinates), values);
}

Grid::Grid(std::string name, const GridSignature& signature)
    : signature_(signature),
      builder_(std::move(name), workgroup_size),
      threads_(builder_.argument("threads", signature.position_type)) {
  for (const GridSignature::Operand& declared : signature.operands) {
    const bool is_input = operands_.size() < signature.input_count;
    const std::string prefix = is_input ? fmt::format("in{}", operands_.size())
                                        : fmt::format("out{}", operands_.size() - signature.input_count);
    using Kind = ir::DeviceProgram::Buffer::Kind;
    Operand& operand = operands_.emplace_back();
    operand.builder_ = &builder_;
    operand.buffer_ = builder_.buffer({prefix, declared.dtype, is_input ? Kind::input : Kind::output});
    operand.dtype_ = declared.dtype;
    operand.run_length_ = signature.run_length;
    for (int axis = 0; axis < declared.rank; ++axis) {
      operand.sizes_.push_back(
          builder_.argument(fmt::format("{}_size{}", prefix, axis), signature.position_type));
      operand.strides_.push_back(
          builder_.argument(fmt::format("{}_stride{}", prefix, axis), signature.position_type));
    }
  }
}

Expr Grid::sum(const Expr& count, DType dtype, const std::function<Expr(const Expr&)>& term) {
  const Expr zero = builder_.typed(0, compute_type(dtype));
  return builder_.loop(0, as_position(count), 1, {zero},
                       [&](const Expr& i, const Exprs& total) { return Exprs{total[0] + term(i)}; })[0];
}

void Grid::unless_finite(const Expr& witness, const Expr& begin, const Expr& end,
                         const std::function<void(const Expr&)>& body) {
  const Expr is_finite = ir::apply(ir::Fn::abs, {witness}) < std::numeric_limits<double>::infinity();
  builder_.branch(!is_finite, [&] {
    builder_.loop(as_position(begin), as_position(end), 1, {}, [&](const Expr& i, const Exprs& /*carried*/) {
      body(i);
      return Exprs{};
    });
  });
}

Expr Grid::thread() {
  const Expr first = as_position(builder_.workgroup()) * workgroup_size;
  return first + as_position(builder_.local());
}

ir::DeviceProgram Grid::finish(const Operand& space, const std::function<void(const Exprs&)>& body) {
  const Expr thread = this->thread();
  builder_.branch(is_wanted(thread), [&] {
    Exprs sizes;
    for (const std::int64_t axis : signature_.thread_axes)
      sizes.push_back(space.size(static_cast<int>(axis)));
    const Exprs spread = unravel(thread * signature_.run_length, sizes);
    Exprs coordinates(space.rank(), 0);
    for (int i = 0; i < std::ssize(spread); ++i) coordinates[signature_.thread_axes[i]] = spread[i];
    body(coordinates);
  });
  return builder_.finish();
}

}  // namespace kiln::detail
