#include <algorithm>
#include <atomic>
#include <cmath>
#include <type_traits>

#include "core/shape_math.hpp"
#include "cpu/lines/lines.hpp"
#include "cpu/primitives.hpp"
#include "kiln/array/placing.hpp"

namespace kiln::detail::cpu {
namespace {

using runtime::ArrayRef;
using runtime::Arrays;
using runtime::Engine;
using Positions = Lines<const std::int64_t>;

bool are_inside(Engine& engine, const ArrayRef& index, int axis, std::int64_t size) {
  const ArrayRef distinct = runtime::without_repeats(*index, axis);
  const ArrayRef dense = engine.densify(distinct, distinct->layout().order(), DType::i64);
  const std::span positions(reinterpret_cast<const std::uint64_t*>(dense->data()), dense->shape().numel());
  std::atomic<bool> is_outside = false;
  parallel_for(std::ssize(positions), grain_for(4), [&](std::int64_t begin, std::int64_t end) {
    // The sign bit is set for a position outside. Unlike a maximum, this vectorizes on every processor.
    std::uint64_t signs = 0;
    for (const std::uint64_t position : positions.subspan(begin, end - begin))
      signs |= position | (static_cast<std::uint64_t>(size - 1) - position);
    if (signs >> 63 != 0) is_outside = true;
  });
  return !is_outside;
}

/// Calls `visitor` with the `type_identity` of an integer as large as `dtype`, for ops that only move data.
template <class Visitor>
void visit_size(DType dtype, const Visitor& visitor) {
  switch (size_of(dtype)) {
    case 1: return visitor(std::type_identity<std::uint8_t>{});
    case 2: return visitor(std::type_identity<std::uint16_t>{});
    case 4: return visitor(std::type_identity<std::uint32_t>{});
    default: return visitor(std::type_identity<std::uint64_t>{});
  }
}

/// It checks each index as it reads it, which saves a pass, and returns whether all are inside.
template <class T>
bool gather_along_last(const Lines<const T>& x, const Positions& index, const Lines<T>& result) {
  const std::int64_t length = index.shape()[1];
  std::atomic<bool> is_outside = false;
  parallel_for(index.shape()[0] * length, grain_for(8), [&](std::int64_t begin, std::int64_t end) {
    const std::int64_t size = x.shape()[1];
    for (std::int64_t outer = begin / length; outer * length < end; ++outer) {
      const Line<const T> from = x.line(outer, 0);
      const Line<const std::int64_t> places = index.line(outer, 0);
      T* const to = &result(outer, 0, 0);
      const std::int64_t last = std::min(length, end - outer * length);
      std::int64_t i = std::max<std::int64_t>(0, begin - outer * length);
      for (; i < last && static_cast<std::uint64_t>(places[i]) < static_cast<std::uint64_t>(size); ++i)
        to[i] = from[places[i]];
      if (i < last) is_outside = true;
    }
  });
  return !is_outside;
}

template <class T>
void gather(const Lines<const T>& x, const Positions& index, const Lines<T>& result) {
  const std::int64_t length = index.shape()[1];
  const std::int64_t inner = index.shape()[2];
  const bool copies_rows = index.inner_stride() == 0 && x.inner_stride() == 1;
  parallel_for(index.shape()[0] * length, grain_for(8 * inner), [&](std::int64_t begin, std::int64_t end) {
    std::int64_t outer = begin / length;
    std::int64_t i = begin % length;
    for (T* row = &result(outer, i, 0); begin < end; ++begin, row += inner) {
      if (copies_rows) {
        std::copy_n(&x(outer, index(outer, i, 0), 0), inner, row);
      } else {
        for (std::int64_t j = 0; j < inner; ++j) row[j] = x(outer, index(outer, i, j), j);
      }
      if (++i == length) {
        i = 0;
        ++outer;
      }
    }
  });
}

template <class T, class Put>
void put_row(T* to, const T* from, std::int64_t count, const Put& put) {
#pragma omp simd
  for (std::int64_t j = 0; j < count; ++j) put(to[j], from[j]);
}

/// Returns x after `put(element of x, element of the source)` for each index, in their order.
template <class T, class Put>
Arrays scatter(Engine& engine, int axis, Inputs inputs, const Put& put) {
  if (!are_inside(engine, inputs[1], axis, inputs[0]->shape()[axis])) return {};
  const Positions index(engine, inputs[1], axis);
  const Lines<const T> source(engine, inputs[2], axis);
  ArrayRef result = runtime::writable(engine, inputs[0], row_major(inputs[0]->shape().rank()));
  const Lines<T> target(engine, result, axis);
  const std::int64_t length = index.shape()[1];
  const bool puts_rows = index.inner_stride() == 0 && source.inner_stride() == 1;
  const auto along = [&](std::int64_t outer) {
    const Line<T> to = target.line(outer, 0);
    const Line<const T> from = source.line(outer, 0);
    const Line<const std::int64_t> places = index.line(outer, 0);
    for (std::int64_t i = 0, count = length; i < count; ++i) put(to[places[i]], from[i]);
  };
  for_lines(index.shape(), along, [&](const Bundle& bundle) {
    const auto [outer, first, last] = bundle;
    for (std::int64_t i = 0; i < length; ++i) {
      if (puts_rows) {
        T* const to = &target(outer, index(outer, i, 0), 0);
        const T* const from = &source(outer, i, 0);
        put_row(to + first, from + first, last - first, put);
      } else {
        for (std::int64_t j = first; j < last; ++j)
          put(target(outer, index(outer, i, j), j), source(outer, i, j));
      }
    }
  });
  return Arrays::of(std::move(result));
}

}  // namespace

Arrays loop_along(Engine& engine, const ops::Gather& op, Inputs inputs) {
  const ArrayRef& x = inputs[0];
  const ArrayRef& index = inputs[1];
  // A nest reads any layout in place, and keeps it.
  if (!x->layout().reshaped(around_axis(x->shape(), op.axis))) return {};
  const bool is_along_last = around_axis(index->shape(), op.axis)[2] == 1;
  bool is_inside = is_along_last || are_inside(engine, index, op.axis, x->shape()[op.axis]);
  if (!is_inside) return {};
  ArrayRef result = engine.allocate({index->shape(), x->dtype()}, row_major(index->shape().rank()));
  visit_size(x->dtype(), [&]<class T>(std::type_identity<T>) {
    const Lines<const T> lines(engine, x, op.axis);
    const Positions positions(engine, index, op.axis);
    const Lines<T> target(engine, result, op.axis);
    if (!is_along_last) return gather(lines, positions, target);
    is_inside = gather_along_last(lines, positions, target);
  });
  return is_inside ? Arrays::of(std::move(result)) : Arrays();
}

Arrays loop_along(Engine& engine, const ops::Scatter& op, Inputs inputs) {
  Arrays results;
  visit_size(inputs[0]->dtype(), [&]<class T>(std::type_identity<T>) {
    results = scatter<T>(engine, op.axis, inputs, [](T& element, T value) { element = value; });
  });
  return results;
}

Arrays loop_along(Engine& engine, const ops::ScatterAdd& op, Inputs inputs) {
  const auto add_as = [&]<class T>(std::type_identity<T>) {
    return scatter<T>(engine, op.axis, inputs, [](T& element, T value) { element += value; });
  };
  switch (inputs[0]->dtype()) {
    case DType::f32: return add_as(std::type_identity<float>{});
    case DType::f64: return add_as(std::type_identity<double>{});
    // Unsigned, because the sums wrap.
    case DType::i32: return add_as(std::type_identity<std::uint32_t>{});
    case DType::i64: return add_as(std::type_identity<std::uint64_t>{});
    default: return {};
  }
}

Arrays scatter_reduce(const TunedCall& call, const ops::Primitive& op) {
  const auto kind = static_cast<ScatterReduction>(op.parameters[0]);
  const int axis = call.inputs[0]->shape().rank() - 2;
  return visit_number(call.dtype, [&]<class T>(std::type_identity<T>) {
    const auto with = [&](auto combine) {
      return scatter<T>(call.engine, axis, call.inputs,
                        [=](T& element, T value) { element = combine(element, value); });
    };
    if (kind == ScatterReduction::amax)
      return with([](T a, T b) { return std::isnan(b) ? b : std::max(a, b); });
    if (kind == ScatterReduction::amin)
      return with([](T a, T b) { return std::isnan(b) ? b : std::min(a, b); });
    using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
    return with([](T a, T b) { return static_cast<T>(static_cast<Wrapping>(a) * static_cast<Wrapping>(b)); });
  });
}

}  // namespace kiln::detail::cpu
