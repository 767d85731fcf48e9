#pragma once

#include <cstdint>
#include <optional>
#include <variant>

#include "kiln/core/fwd.hpp"
#include "kiln/ops/any_tensor.hpp"

namespace kiln {

/// Python's `start:end:step`, whose step may be negative: `Slice{1, -1}`, `Slice{.step = -1}`.
struct Slice {
  std::optional<std::int64_t> start = {};
  std::optional<std::int64_t> end = {};
  std::int64_t step = 1;
};

namespace detail {
struct Ellipsis {};
struct NewAxis {};

template <class B>
const AnyTensor& erase(const Tensor<B>& tensor);
}  // namespace detail

/// As a subscript, all the axes that the other subscripts leave: Python's `...`.
inline constexpr detail::Ellipsis ellipsis;
/// As a subscript, a new axis of size 1: Python's `None`.
inline constexpr detail::NewAxis new_axis;

/// An item of `x[{...}]`: a position, which removes its axis, a `Slice`, `ellipsis`, `new_axis`, `{}` for
/// a whole axis, a tensor of positions, or a bool tensor that masks as many axes as it has.
struct Subscript {
  Subscript() = default;
  template <detail::Count Position>
  Subscript(Position position) : item(static_cast<std::int64_t>(position)) {}
  Subscript(const Slice& slice) : item(slice) {}
  Subscript(detail::Ellipsis rest) : item(rest) {}
  Subscript(detail::NewAxis axis) : item(axis) {}
  template <class B>
  Subscript(const Tensor<B>& index) : tensor(detail::erase(index).checked()) {}

  std::variant<Slice, std::int64_t, detail::Ellipsis, detail::NewAxis> item = Slice{};
  /// If defined, it takes the place of `item`.
  detail::AnyTensor tensor;
};

}  // namespace kiln
