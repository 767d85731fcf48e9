#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <vector>

#include "kiln/kiln.hpp"

namespace kiln::test {

inline constexpr double inf = std::numeric_limits<double>::infinity();
inline constexpr double nan = std::numeric_limits<double>::quiet_NaN();

inline constexpr std::array all_dtypes = {DType::boolean, DType::u8,  DType::i8,   DType::i16, DType::i32,
                                          DType::i64,     DType::f16, DType::bf16, DType::f32, DType::f64};

/// A coordinate for each axis.
using Index = Shape;

/// Row-major doubles on the host: what the references compute with.
struct Array {
  Shape shape;
  std::vector<double> values;

  static Array filled(const Shape& shape, double value = 0);
  static Array of(const Tensor<>& tensor);

  /// The index broadcasts: it may have more axes, and any coordinate on an axis of size 1.
  double& operator[](const Index& index) { return values[position(index)]; }
  double operator[](const Index& index) const { return values[position(index)]; }
  std::size_t position(const Index& index) const;
};

/// Every index of a shape in row-major order, for a range-based `for`.
class Indices {
 public:
  explicit Indices(const Shape& shape);

  struct End {};
  Indices begin() const { return *this; }
  End end() const { return {}; }
  const Index& operator*() const { return index_; }
  void operator++();
  bool operator!=(End /*end*/) const { return left_ > 0; }

 private:
  Shape shape_;
  Index index_;
  std::int64_t left_;
};

Index with(Index index, int axis, std::int64_t coordinate);

/// `value` as `dtype` holds it: reals round to nearest even, integers truncate and wrap.
double rounded(double value, DType dtype);
Array rounded(Array array, DType dtype);

/// The same numbers with every compiler, which the standard distributions do not promise.
class Rng {
 public:
  explicit Rng(std::uint64_t seed) : state_(seed) {}

  /// In [low, high).
  double real(double low, double high);
  /// From `low` to `high`, both included.
  std::int64_t integer(std::int64_t low, std::int64_t high);
  int axis(int rank) { return static_cast<int>(integer(0, rank - 1)); }
  bool coin() { return integer(0, 1) == 1; }

  Array array(const Shape& shape, double low = -2, double high = 2);
  Shape shape(int rank, std::int64_t smallest, std::int64_t largest);
  Axes permutation(int rank);

 private:
  std::uint64_t state_;
};

/// How a tensor's elements lie in its buffer.
enum class Placement : std::uint8_t {
  dense,
  reversed,       ///< The first axis runs fastest.
  channels_last,  ///< Axis 1 runs fastest.
  misaligned,     ///< Dense, one element into the buffer.
  gapped,         ///< Every other element of the last axis, between values that would spoil a result.
  broadcast,      ///< The first position of axis 0, repeated.
};
inline constexpr int placement_count = 6;

/// A tensor on the default device. It launches nothing. For `broadcast`, `array` is changed to match.
Tensor<> place(Array& array, DType dtype, Placement placement);
Tensor<> to_tensor(const Array& array, DType dtype = DType::f32);

}  // namespace kiln::test
