#pragma once

#include <functional>
#include <vector>

#include "support/array.hpp"

// Definitions in plain loops that several test files need.
namespace kiln::test {

/// For shapes that do broadcast.
Shape broadcast(const Shape& a, const Shape& b);

Array zip(const Array& a, const Array& b, double (*function)(double, double));

/// `combine` of each row along `axes`, in row-major order. Those axes stay, with size 1.
Array fold_rows(const Array& x, const Axes& axes,
                const std::function<double(const std::vector<double>&)>& combine);

double total(const std::vector<double>& values);

Shape without_axes(const Shape& shape, const Axes& axes);

}  // namespace kiln::test
