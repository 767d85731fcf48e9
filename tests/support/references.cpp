#include "support/references.hpp"

#include <algorithm>
#include <numeric>

namespace kiln::test {

Shape broadcast(const Shape& a, const Shape& b) {
  Shape shape;
  for (int axis = -std::max(a.rank(), b.rank()); axis < 0; ++axis) {
    const std::int64_t size = -axis <= a.rank() ? a[axis] : 1;
    shape.push_back(size == 1 && -axis <= b.rank() ? b[axis] : size);
  }
  return shape;
}

Array zip(const Array& a, const Array& b, double (*function)(double, double)) {
  Array result = Array::filled(broadcast(a.shape, b.shape));
  for (const Index& at : Indices(result.shape)) result[at] = function(a[at], b[at]);
  return result;
}

Array fold_rows(const Array& x, const Axes& axes,
                const std::function<double(const std::vector<double>&)>& combine) {
  Shape shape = x.shape;
  for (const std::int64_t axis : axes) shape[static_cast<int>(axis)] = 1;
  Array result = Array::filled(shape);
  std::vector<std::vector<double>> rows(result.values.size());
  const double* value = x.values.data();
  for (const Index& at : Indices(x.shape)) rows[result.position(at)].push_back(*value++);
  std::ranges::transform(rows, result.values.begin(), combine);
  return result;
}

double total(const std::vector<double>& values) {
  return static_cast<double>(std::accumulate(values.begin(), values.end(), 0.0L));
}

Shape without_axes(const Shape& shape, const Axes& axes) {
  Shape rest;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) rest.push_back(shape[axis]);
  }
  return rest;
}

}  // namespace kiln::test
