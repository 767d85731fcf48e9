#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string>
#include <vector>

#include "kiln/core/dtype.hpp"

namespace kiln {

/// The most axes that a tensor can have.
inline constexpr int max_rank = 8;

namespace detail {
/// Excludes bool, because `sum(x, /*keepdim=*/true)` would otherwise sum over axis 1.
template <class T>
concept Count = std::integral<T> && !std::same_as<T, bool>;
}  // namespace detail

/// The sizes of a tensor's axes, outermost first. More than `max_rank` sizes are an `Error`.
class Shape {
 public:
  constexpr Shape() = default;

  template <detail::Count... Sizes>
  Shape(Sizes... sizes) {
    (push_back(static_cast<std::int64_t>(sizes)), ...);
  }

  template <detail::Count Size>
  Shape(const std::vector<Size>& sizes) {
    for (const Size size : sizes) push_back(static_cast<std::int64_t>(size));
  }

  /// The number of axes.
  int rank() const { return rank_; }

  /// The product of the sizes.
  std::int64_t numel() const {
    // Unsigned, because the sizes of an empty shape may overflow before the zero is reached.
    std::uint64_t product = 1;
    for (const std::int64_t size : *this) product *= static_cast<std::uint64_t>(size);
    return static_cast<std::int64_t>(product);
  }

  /// The size of `axis`; a negative one counts from the end.
  std::int64_t operator[](int axis) const { return sizes_[position(axis)]; }
  std::int64_t& operator[](int axis) { return sizes_[position(axis)]; }

  const std::int64_t* begin() const { return sizes_.data(); }
  const std::int64_t* end() const { return sizes_.data() + rank_; }

  /// Appends an axis.
  void push_back(std::int64_t size) {
    if (rank_ == max_rank) refuse_rank();
    sizes_[static_cast<std::size_t>(rank_++)] = size;
  }

  friend bool operator==(const Shape& a, const Shape& b) {
    if (a.rank_ != b.rank_) return false;
    for (std::size_t i = 0; i < static_cast<std::size_t>(a.rank_); ++i) {
      if (a.sizes_[i] != b.sizes_[i]) return false;
    }
    return true;
  }

 private:
  std::size_t position(int axis) const {
    const int from_start = axis < 0 ? axis + rank_ : axis;
    if (from_start < 0 || from_start >= rank_) refuse_axis(axis);
    return static_cast<std::size_t>(from_start);
  }
  [[noreturn]] static void refuse_rank();
  [[noreturn]] void refuse_axis(int axis) const;

  std::array<std::int64_t, max_rank> sizes_{};
  int rank_ = 0;
};

/// A list of axes, written `1` or `{0, -1}`. Negative ones count from the end.
using Axes = Shape;

/// The sizes in brackets, such as "[2, 3]".
std::string to_string(const Shape& shape);
std::ostream& operator<<(std::ostream& stream, const Shape& shape);

/// A tensor's shape and dtype.
struct TensorSpec {
  Shape shape;
  DType dtype = DType::f32;

  /// The bytes that the elements take when stored densely.
  std::size_t bytes() const { return static_cast<std::size_t>(shape.numel()) * size_of(dtype); }

  friend bool operator==(const TensorSpec&, const TensorSpec&) = default;
};

/// A set of non-negative axes.
class AxisSet {
 public:
  constexpr bool contains(int axis) const { return ((bits_ >> axis) & 1U) != 0; }
  constexpr bool empty() const { return bits_ == 0; }
  constexpr void insert(int axis) { bits_ |= 1U << axis; }

  friend constexpr bool operator==(AxisSet, AxisSet) = default;

 private:
  std::uint32_t bits_ = 0;
};

}  // namespace kiln
