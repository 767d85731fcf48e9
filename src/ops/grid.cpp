#include "ops/grid.hpp"

#include <fmt/format.h>

#include <limits>
#include <utility>

namespace kiln::detail {

using ir::Value;
using ir::Values;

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

Value Grid::Operand::position(const Values& coordinates) const {
  Value position = 0;
  for (std::size_t axis = 0; axis < strides_.size(); ++axis)
    position = position + coordinates[axis] * strides_[axis];
  return position;
}

Value Grid::Operand::load(const Values& coordinates) const {
  return builder_->load(buffer_, position(coordinates));
}

Value Grid::Operand::load_if(const Value& inside, const Values& coordinates) const {
  return builder_->load(buffer_, where(inside, position(coordinates), 0));
}

void Grid::Operand::store(const Values& coordinates, const Value& value) const {
  builder_->store(buffer_, position(coordinates), {value});
}

Values Grid::Operand::load_run_if(const Value& inside, const Values& coordinates) const {
  return builder_->load(buffer_, where(inside, position(coordinates), 0), run_length_);
}

void Grid::Operand::store_run(const Values& coordinates, const Values& values) const {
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

Value Grid::sum(const Value& count, DType dtype, const std::function<Value(const Value&)>& term) {
  const Value zero = builder_.typed(0, compute_type(dtype));
  return builder_.loop(0, as_position(count), 1, {zero},
                       [&](const Value& i, const Values& total) { return Values{total[0] + term(i)}; })[0];
}

void Grid::unless_finite(const Value& witness, const Value& begin, const Value& end,
                         const std::function<void(const Value&)>& body) {
  const Value is_finite = ir::apply(ir::Fn::abs, {witness}) < std::numeric_limits<double>::infinity();
  builder_.branch(!is_finite, [&] {
    builder_.loop(as_position(begin), as_position(end), 1, {},
                  [&](const Value& i, const Values& /*carried*/) {
                    body(i);
                    return Values{};
                  });
  });
}

Value Grid::thread() {
  const Value first = as_position(builder_.workgroup()) * workgroup_size;
  return first + as_position(builder_.local());
}

ir::DeviceProgram Grid::finish(const Operand& space, const std::function<void(const Values&)>& body) {
  const Value thread = this->thread();
  builder_.branch(is_wanted(thread), [&] {
    Values sizes;
    for (const std::int64_t axis : signature_.thread_axes)
      sizes.push_back(space.size(static_cast<int>(axis)));
    const Values spread = unravel(thread * signature_.run_length, sizes);
    Values coordinates(space.rank(), 0);
    for (int i = 0; i < std::ssize(spread); ++i) coordinates[signature_.thread_axes[i]] = spread[i];
    body(coordinates);
  });
  return builder_.finish();
}

}  // namespace kiln::detail
