#include <utility>

#include "core/shape_math.hpp"
#include "kiln/ops/functions.hpp"

namespace kiln::detail {
namespace {

using Kind = ops::Reduce::Kind;

AnyTensor test_elements(std::string_view op, Kind kind, AnyTensor x, const Axes& axes, bool keepdim) {
  const AxisSet set = axis_set(op, axes, x.shape());
  if (count_along(x.shape(), set) > 0) return reduce(kind, cast(std::move(x), DType::boolean), axes, keepdim);
  const Shape shape = keepdim ? collapse_axes(x.shape(), set) : drop_axes(x.shape(), set);
  return full(x.executor(), {shape, DType::boolean}, kind == Kind::min);
}

}  // namespace

AnyTensor reduce(Kind kind, AnyTensor x, const Axes& axes, bool keepdim) {
  ops::Reduce op{kind, {}};
  op.axes = axis_set(ops::name(op), axes, x.shape());
  AnyTensor result = run(op, std::move(x));
  if (keepdim) return result;
  const Shape shape = drop_axes(result.shape(), op.axes);
  return reshape(std::move(result), shape);
}

AnyTensor sum(AnyTensor x, const Axes& axes, bool keepdim) {
  return reduce(Kind::sum, std::move(x), axes, keepdim);
}

AnyTensor sum_to(AnyTensor x, const Shape& shape) {
  Axes axes;
  for (int axis = -x.rank(); axis < 0; ++axis) {
    if (x.shape()[axis] != (-axis > shape.rank() ? 1 : shape[axis])) axes.push_back(axis);
  }
  return reshape(axes.rank() == 0 ? std::move(x) : sum(std::move(x), axes, true), shape);
}

AnyTensor all(AnyTensor x, const Axes& axes, bool keepdim) {
  return test_elements("all", Kind::min, std::move(x), axes, keepdim);
}

AnyTensor any(AnyTensor x, const Axes& axes, bool keepdim) {
  return test_elements("any", Kind::max, std::move(x), axes, keepdim);
}

}  // namespace kiln::detail
