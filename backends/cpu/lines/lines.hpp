#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "core/arithmetic.hpp"
#include "cpu/thread_pool.hpp"
#include "runtime/run/op.hpp"

// The ops that work along one axis, as plain loops, since the interpreter would run a long line on one lane.
// On an out-of-range index an op returns nothing, and the generic fallback then reports the error.
namespace kiln::detail::cpu {

using Inputs = std::span<const runtime::ArrayRef>;

runtime::Arrays loop_along(runtime::Engine& engine, const ops::Gather& op, Inputs inputs);
runtime::Arrays loop_along(runtime::Engine& engine, const ops::Scatter& op, Inputs inputs);
runtime::Arrays loop_along(runtime::Engine& engine, const ops::ScatterAdd& op, Inputs inputs);
runtime::Arrays loop_along(runtime::Engine& engine, const ops::Scan& op, Inputs inputs);
runtime::Arrays loop_along(runtime::Engine& engine, const ops::Argsort& op, Inputs inputs);

/// Calls `visitor` with the `type_identity` of `dtype`, which is a compute type of numbers.
template <class Visitor>
auto visit_number(DType dtype, const Visitor& visitor) {
  switch (dtype) {
    case DType::i32: return visitor(std::type_identity<std::int32_t>{});
    case DType::i64: return visitor(std::type_identity<std::int64_t>{});
    case DType::f32: return visitor(std::type_identity<float>{});
    default: return visitor(std::type_identity<double>{});
  }
}

/// `array` in a dtype that `visit_number` takes, with its elements in the same order.
inline runtime::ArrayRef comparable(runtime::Engine& engine, const runtime::ArrayRef& array) {
  return size_of(array->dtype()) < 4 ? engine.densify(array, row_major(array->shape().rank()), DType::f32)
                                     : array;
}

/// One line of an array. A loop holds it by value, so that no store can alias its stride.
template <class T>
struct Line {
  T* first;
  std::int64_t stride;

  T& operator[](std::int64_t i) const { return first[i * stride]; }
};

/// An array as [outer, length, inner], with its lines along the middle axis.
template <class T>
class Lines {
 public:
  Lines(runtime::Engine& engine, const runtime::ArrayRef& array, int axis)
      : array_(runtime::as_lines(engine, array, axis)),
        data_(reinterpret_cast<T*>(array_->data())),
        strides_{array_->strides()[0], array_->strides()[1], array_->strides()[2]} {}

  const Shape& shape() const { return array_->shape(); }
  Line<T> line(std::int64_t outer, std::int64_t inner) const {
    return {&(*this)(outer, 0, inner), strides_[1]};
  }
  std::int64_t inner_stride() const { return strides_[2]; }

  T& operator()(std::int64_t outer, std::int64_t i, std::int64_t inner) const {
    return data_[outer * strides_[0] + i * strides_[1] + inner * strides_[2]];
  }

 private:
  runtime::ArrayRef array_;
  T* data_;
  std::int64_t strides_[3];
};

/// Lines that lie side by side, and are walked together so that each cache line is fetched once.
struct Bundle {
  static constexpr std::int64_t widest = 128;

  std::int64_t outer;
  std::int64_t first;
  std::int64_t last;
};

/// Covers the lines of `shape` on several threads. `along` takes the outer position of a line that has no
/// neighbours, and `across` takes a bundle.
void for_lines(const Shape& shape, const auto& along, const auto& across) {
  const std::int64_t inner = shape[2];
  const std::int64_t bundles = ceil_div(inner, Bundle::widest);
  const std::int64_t cost = 8 * shape[1] * std::min(inner, Bundle::widest);
  parallel_for(shape[0] * bundles, grain_for(cost), [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t outer = begin; inner == 1 && outer < end; ++outer) along(outer);
    for (std::int64_t number = begin; inner > 1 && number < end; ++number) {
      const std::int64_t first = number % bundles * Bundle::widest;
      across(Bundle{number / bundles, first, std::min(first + Bundle::widest, inner)});
    }
  });
}

}  // namespace kiln::detail::cpu
