#pragma once

#include <array>
#include <initializer_list>
#include <optional>
#include <span>
#include <type_traits>
#include <vector>

#include "kiln/tensor/tensor.hpp"

namespace kiln {

/// The dtype and the device of a new tensor. The device defaults to the backend's; each function says what
/// the dtype defaults to.
template <class B = Default>
struct TensorOptions {
  std::optional<DType> dtype = {};
  std::optional<typename B::Device> device = {};
};

namespace detail {

template <class B>
Executor& executor_at(const std::optional<typename B::Device>& device) {
  return executor<B>(device ? *device : B::default_device());
}

/// `options`, with x's dtype and device as the defaults.
template <class B>
TensorOptions<B> like(const Tensor<B>& x, const TensorOptions<B>& options) {
  return {options.dtype.value_or(x.dtype()), options.device ? options.device : x.device()};
}

AnyTensor eye(Executor& executor, std::int64_t rows, std::int64_t columns, DType dtype);
AnyTensor linspace(Executor& executor, double start, double end, std::int64_t steps, DType dtype);

[[noreturn]] void refuse_ragged_lists(std::size_t expected, std::size_t got);

/// Gathers nested lists of numbers into row-major order.
template <class T>
class Literal {
 public:
  template <class Item>
  explicit Literal(std::initializer_list<Item> items) {
    add(items, 0);
  }
  explicit Literal(T value) { add(value, 0); }

  template <class B>
  Tensor<B> to_tensor(const TensorOptions<B>& options) const {
    const TensorSpec spec{shape_, options.dtype.value_or(default_dtype(T{}))};
    return typed<B>(upload(executor_at<B>(options.device), spec, dtype_of<Held>,
                           std::as_bytes(std::span(values_.data(), values_.size()))));
  }

 private:
  using Held = std::conditional_t<std::is_floating_point_v<T>, double, std::int64_t>;

  void add(T value, int /*axis*/) { values_.push_back(static_cast<Held>(value)); }

  template <class Item>
  void add(std::initializer_list<Item> items, int axis) {
    if (axis == shape_.rank()) shape_.push_back(static_cast<std::int64_t>(items.size()));
    const auto expected = static_cast<std::size_t>(shape_[axis]);
    if (items.size() != expected) refuse_ragged_lists(expected, items.size());
    for (const Item& item : items) add(item, axis + 1);
  }

  Shape shape_;
  std::vector<Held> values_;
};

template <class T>
concept Number = std::is_arithmetic_v<T>;

/// Any number as a double. The conversion makes an overload on this lose against one on the numbers' own
/// type.
struct Real {
  Real(Number auto number) : value(static_cast<double>(number)) {}
  operator double() const { return value; }

  double value;
};

}  // namespace detail

/// A tensor from a number or from lists nested up to four deep: `tensor({{1, 2}, {3, 4}})`. Real numbers give
/// f32, integers i64.
template <class B = Default, detail::Number T>
Tensor<B> tensor(T value, const TensorOptions<B>& options = {}) {
  return detail::Literal<T>(value).to_tensor(options);
}
template <class B = Default, detail::Number T>
Tensor<B> tensor(std::initializer_list<T> values, const TensorOptions<B>& options = {}) {
  return detail::Literal<T>(values).to_tensor(options);
}
/// A list that mixes integers and reals, such as `{1, 2.5}`, counts as reals.
template <class B = Default>
Tensor<B> tensor(std::initializer_list<detail::Real> values, const TensorOptions<B>& options = {}) {
  return detail::Literal<double>(values).to_tensor(options);
}
template <class B = Default>
Tensor<B> tensor(std::initializer_list<std::initializer_list<detail::Real>> values,
                 const TensorOptions<B>& options = {}) {
  return detail::Literal<double>(values).to_tensor(options);
}
template <class B = Default, detail::Number T>
Tensor<B> tensor(std::initializer_list<std::initializer_list<T>> values,
                 const TensorOptions<B>& options = {}) {
  return detail::Literal<T>(values).to_tensor(options);
}
template <class B = Default, detail::Number T>
Tensor<B> tensor(std::initializer_list<std::initializer_list<std::initializer_list<T>>> values,
                 const TensorOptions<B>& options = {}) {
  return detail::Literal<T>(values).to_tensor(options);
}
template <class B = Default, detail::Number T>
Tensor<B> tensor(
    std::initializer_list<std::initializer_list<std::initializer_list<std::initializer_list<T>>>> values,
    const TensorOptions<B>& options = {}) {
  return detail::Literal<T>(values).to_tensor(options);
}

/// A tensor of `shape` from a copy of row-major values. The dtype defaults to the one that stores a `T`.
template <class B = Default, class T, std::size_t Extent>
  requires AnyElement<std::remove_const_t<T>>
Tensor<B> tensor(std::span<T, Extent> values, const Shape& shape, const TensorOptions<B>& options = {}) {
  constexpr DType given = dtype_of<std::remove_const_t<T>>;
  return detail::typed<B>(detail::upload(detail::executor_at<B>(options.device),
                                         {shape, options.dtype.value_or(given)}, given,
                                         std::as_bytes(values)));
}
template <class B = Default, AnyElement T>
Tensor<B> tensor(const std::vector<T>& values, const Shape& shape, const TensorOptions<B>& options = {}) {
  if constexpr (std::is_same_v<T, bool>) {
    const std::vector<std::uint8_t> bytes(values.begin(), values.end());
    return tensor<B>(bytes, shape, {options.dtype.value_or(DType::boolean), options.device});
  } else {
    return tensor<B>(std::span(values), shape, options);
  }
}

/// A tensor with one axis from a copy of `values`.
template <class B = Default, AnyElement T>
Tensor<B> tensor(const std::vector<T>& values, const TensorOptions<B>& options = {}) {
  return tensor<B>(values, Shape{values.size()}, options);
}
template <class B = Default, AnyElement T, std::size_t N>
Tensor<B> tensor(const std::array<T, N>& values, const TensorOptions<B>& options = {}) {
  return tensor<B>(std::span(values), Shape{N}, options);
}

/// A tensor of `value`. The dtype defaults to f32 for a real number, i64 for an integer.
template <class B = Default>
Tensor<B> full(const Shape& shape, Scalar value, const TensorOptions<B>& options = {}) {
  const TensorSpec spec{shape, options.dtype.value_or(detail::default_dtype(value))};
  return detail::typed<B>(detail::full(detail::executor_at<B>(options.device), spec, value));
}

/// A tensor of zeros, f32 by default.
template <class B = Default>
Tensor<B> zeros(const Shape& shape, const TensorOptions<B>& options = {}) {
  return full<B>(shape, 0.0, options);
}

/// A tensor of ones, f32 by default.
template <class B = Default>
Tensor<B> ones(const Shape& shape, const TensorOptions<B>& options = {}) {
  return full<B>(shape, 1.0, options);
}

/// `full`, `zeros` and `ones` with the shape of `x`, and by default its dtype and device.
template <class B>
Tensor<B> full_like(const Tensor<B>& x, Scalar value, const TensorOptions<B>& options = {}) {
  return full<B>(x.shape(), value, detail::like(x, options));
}
template <class B>
Tensor<B> zeros_like(const Tensor<B>& x, const TensorOptions<B>& options = {}) {
  return zeros<B>(x.shape(), detail::like(x, options));
}
template <class B>
Tensor<B> ones_like(const Tensor<B>& x, const TensorOptions<B>& options = {}) {
  return ones<B>(x.shape(), detail::like(x, options));
}

/// A matrix with ones on its diagonal and zeros elsewhere, f32 by default. `columns` is deduced, so that
/// empty options are not taken for 0.
template <class B = Default>
Tensor<B> eye(std::int64_t rows, detail::Count auto columns, const TensorOptions<B>& options = {}) {
  return detail::typed<B>(
      detail::eye(detail::executor_at<B>(options.device), rows, columns, options.dtype.value_or(DType::f32)));
}
template <class B = Default>
Tensor<B> eye(std::int64_t size, const TensorOptions<B>& options = {}) {
  return eye<B>(size, size, options);
}

/// `steps` evenly spaced numbers from `start` to `end`, both included; f32 by default.
template <class B = Default>
Tensor<B> linspace(double start, double end, std::int64_t steps, const TensorOptions<B>& options = {}) {
  return detail::typed<B>(detail::linspace(detail::executor_at<B>(options.device), start, end, steps,
                                           options.dtype.value_or(DType::f32)));
}

/// The numbers from `start` up to but not including `end`, `step` apart: f32 if any of the three is real,
/// else i64.
template <class B = Default>
Tensor<B> arange(Scalar start, Scalar end, Scalar step, const TensorOptions<B>& options = {}) {
  return detail::typed<B>(
      detail::arange(detail::executor_at<B>(options.device), start, end, step, options.dtype));
}
template <class B = Default>
Tensor<B> arange(Scalar start, Scalar end, const TensorOptions<B>& options = {}) {
  return arange<B>(start, end, 1, options);
}
template <class B = Default>
Tensor<B> arange(Scalar end, const TensorOptions<B>& options = {}) {
  return arange<B>(0, end, 1, options);
}

}  // namespace kiln
