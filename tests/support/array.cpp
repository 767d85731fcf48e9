#include "support/array.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace kiln::test {
namespace {

double rounded_real(double value, int digits, int least_exponent, double largest) {
  if (!std::isfinite(value) || value == 0) return value;
  const double spacing = std::ldexp(1.0, std::max(std::ilogb(value), least_exponent) - digits + 1);
  const double nearest = std::nearbyint(value / spacing) * spacing;
  return std::abs(nearest) > largest ? std::copysign(inf, value) : nearest;
}

/// Stores the axes in `order`, outermost first.
Tensor<> place_in_order(const Array& array, DType dtype, const Axes& order) {
  const auto reorder = [&](const Shape& items) {
    Shape reordered;
    for (const std::int64_t axis : order) reordered.push_back(items[static_cast<int>(axis)]);
    return reordered;
  };
  Array stored = Array::filled(reorder(array.shape));
  for (const Index& index : Indices(array.shape)) stored[reorder(index)] = array[index];
  Axes inverse = order;
  for (int i = 0; i < order.rank(); ++i) inverse[static_cast<int>(order[i])] = i;
  return to_tensor(stored, dtype).permute(inverse);
}

}  // namespace

Array Array::filled(const Shape& shape, double value) {
  return {shape, std::vector<double>(shape.numel(), value)};
}

Array Array::of(const Tensor<>& tensor) { return {tensor.shape(), tensor.to_vector<double>()}; }

std::size_t Array::position(const Index& index) const {
  const std::int64_t* coordinate = index.end() - shape.rank();
  std::int64_t flat = 0;
  for (const std::int64_t size : shape) {
    flat = flat * size + (size == 1 ? 0 : *coordinate);
    ++coordinate;
  }
  return flat;
}

Indices::Indices(const Shape& shape) : shape_(shape), left_(shape.numel()) {
  while (index_.rank() < shape.rank()) index_.push_back(0);
}

void Indices::operator++() {
  --left_;
  for (int axis = shape_.rank() - 1; axis >= 0 && ++index_[axis] == shape_[axis]; --axis) index_[axis] = 0;
}

Index with(Index index, int axis, std::int64_t coordinate) {
  index[axis] = coordinate;
  return index;
}

double rounded(double value, DType dtype) {
  switch (dtype) {
    case DType::boolean: return value != 0 ? 1 : 0;
    case DType::u8: return static_cast<std::uint8_t>(static_cast<std::int64_t>(value));
    case DType::i8: return static_cast<std::int8_t>(static_cast<std::int64_t>(value));
    case DType::i16: return static_cast<std::int16_t>(static_cast<std::int64_t>(value));
    case DType::i32: return static_cast<std::int32_t>(static_cast<std::int64_t>(value));
    case DType::i64: return std::trunc(value) + 0.0;  // An integer has no negative zero.
    case DType::f16: return rounded_real(value, 11, -14, 65504);
    case DType::bf16: return rounded_real(value, 8, -126, 0x1.FEp127);
    case DType::f32: return rounded_real(value, 24, -126, 0x1.FFFFFEp127);
    case DType::f64:
    case DType::c64:
    case DType::c128: break;
  }
  return value;
}

Array rounded(Array array, DType dtype) {
  for (double& value : array.values) value = rounded(value, dtype);
  return array;
}

// SplitMix64.
double Rng::real(double low, double high) {
  std::uint64_t bits = state_ += 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return low + (high - low) * static_cast<double>((bits ^ (bits >> 31)) >> 11) * 0x1p-53;
}

std::int64_t Rng::integer(std::int64_t low, std::int64_t high) {
  return low + static_cast<std::int64_t>(real(0, static_cast<double>(high - low + 1)));
}

Array Rng::array(const Shape& shape, double low, double high) {
  Array array = Array::filled(shape);
  for (double& value : array.values) value = real(low, high);
  return array;
}

Shape Rng::shape(int rank, std::int64_t smallest, std::int64_t largest) {
  Shape shape;
  while (shape.rank() < rank) shape.push_back(integer(smallest, largest));
  return shape;
}

Axes Rng::permutation(int rank) {
  Axes axes;
  for (int last = 0; last < rank; ++last) {
    axes.push_back(last);
    std::swap(axes[last], axes[axis(last + 1)]);
  }
  return axes;
}

Tensor<> place(Array& array, DType dtype, Placement placement) {
  const Shape shape = array.shape;
  const int rank = shape.rank();
  const double spoiler = is_floating(dtype) ? nan : 99;
  if (placement == Placement::misaligned) {
    Array stored{{shape.numel() + 1}, array.values};
    stored.values.insert(stored.values.begin(), spoiler);
    return to_tensor(stored, dtype).slice(0, 1).reshape(shape);
  }
  if (placement == Placement::dense || rank == 0 || shape.numel() == 0) return to_tensor(array, dtype);
  if (placement == Placement::gapped) {
    Array stored = Array::filled(with(shape, -1, 2 * shape[-1] + 1), spoiler);
    for (const Index& index : Indices(shape)) stored[with(index, -1, 2 * index[-1] + 1)] = array[index];
    return to_tensor(stored, dtype).slice(-1, 1, {}, 2);
  }
  if (placement == Placement::broadcast) {
    Array stored{with(shape, 0, 1), array.values};
    stored.values.resize(stored.shape.numel());
    for (const Index& index : Indices(shape)) array[index] = stored[index];
    return to_tensor(stored, dtype).expand(shape);
  }
  Axes order;
  for (int axis = 0; axis < rank; ++axis) {
    const int channels_last = axis == 0 ? 0 : axis % (rank - 1) + 1;
    order.push_back(placement == Placement::reversed ? rank - 1 - axis : channels_last);
  }
  return place_in_order(array, dtype, order);
}

Tensor<> to_tensor(const Array& array, DType dtype) {
  return tensor(array.values, array.shape, {.dtype = dtype});
}

}  // namespace kiln::test
