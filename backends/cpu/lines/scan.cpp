#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "cpu/lines/lines.hpp"
#include "cpu/primitives.hpp"

namespace kiln::detail::cpu {
namespace {

using Kind = ops::Scan::Kind;
using runtime::ArrayRef;

/// Advances a full bundle of adjacent lines by one step, vectorized. With `is_one_factor`, all share `*a`.
template <Kind Scan, class T, class Total>
[[gnu::always_inline]] inline void advance_all(std::array<Total, Bundle::widest>& totals, const T* a,
                                               bool is_one_factor, const T* b, T* result) {
  if (Scan != Kind::sum && is_one_factor) {
    for (Total& total : totals) total *= *a;
  } else if (Scan != Kind::sum) {
    for (std::size_t j = 0; j < totals.size(); ++j) totals[j] *= a[j];
  }
  if constexpr (Scan != Kind::product) {
    for (std::size_t j = 0; j < totals.size(); ++j) totals[j] += b[j];
  }
  for (std::size_t j = 0; j < totals.size(); ++j) result[j] = static_cast<T>(totals[j]);
}

/// A lone running value stays in a register.
template <Kind Scan, class T, class Total>
[[gnu::always_inline]] inline void scan_line(Line<const T> a, Line<const T> b, Line<T> result,
                                             std::int64_t length, bool reverse) {
  Total total = Scan == Kind::product ? 1 : 0;
  const std::int64_t step = reverse ? -1 : 1;
  std::int64_t i = reverse ? length - 1 : 0;
  // Four floats combine in f64 without overflow, and then the running value waits for one operation, not
  // four.
  for (; Scan != Kind::linear && std::is_same_v<T, float> && length >= 8; length -= 4) {
    const auto combine = [](Total x, Total y) { return Scan == Kind::sum ? x + y : x * y; };
    Total own = a[i];
    for (int k = 0; k < 3; ++k) {
      result[i] = static_cast<T>(combine(total, own));
      own = combine(own, a[i += step]);
    }
    total = combine(total, own);
    result[i] = static_cast<T>(total);
    i += step;
  }
  for (; length > 0; --length, i += step) {
    if constexpr (Scan != Kind::sum) total *= a[i];
    if constexpr (Scan != Kind::product) total += b[i];
    result[i] = static_cast<T>(total);
  }
}

/// `Total` is the type of the running values. `b` is read only by the linear scan.
template <Kind Scan, class T, class Total>
void scan(const Lines<const T>& a, const Lines<const T>& b, const Lines<T>& result, bool reverse) {
  const std::int64_t length = result.shape()[1];
  const auto advance = [&](Total& total, std::int64_t outer, std::int64_t step, std::int64_t j) {
    const std::int64_t i = reverse ? length - 1 - step : step;
    if constexpr (Scan != Kind::sum) total *= a(outer, i, j);
    if constexpr (Scan != Kind::product) total += b(outer, i, j);
    result(outer, i, j) = static_cast<T>(total);
  };
  constexpr Total start = Scan == Kind::product ? 1 : 0;
  const auto along = [&](std::int64_t outer) {
    scan_line<Scan, T, Total>(a.line(outer, 0), b.line(outer, 0), result.line(outer, 0), length, reverse);
  };
  for_lines(result.shape(), along, [&](const Bundle& bundle) {
    const auto [outer, first, last] = bundle;
    std::array<Total, Bundle::widest> totals;
    std::fill_n(totals.begin(), last - first, start);
    const bool is_packed = last - first == Bundle::widest && a.inner_stride() <= 1 && b.inner_stride() == 1;
    for (std::int64_t step = 0; step < length; ++step) {
      if (is_packed) {
        const std::int64_t i = reverse ? length - 1 - step : step;
        advance_all<Scan>(totals, &a(outer, i, first), a.inner_stride() == 0, &b(outer, i, first),
                          &result(outer, i, first));
      } else {
        for (std::int64_t j = first; j < last; ++j) advance(totals[j - first], outer, step, j);
      }
    }
  });
}

template <class T, class Total>
ArrayRef scan_as(runtime::Engine& engine, const ops::Scan& op, Inputs inputs, DType dtype) {
  const AxisOrder order = row_major(inputs[0]->shape().rank());
  const auto lines_of = [&](const ArrayRef& input) {
    return Lines<const T>(engine, input->dtype() == dtype ? input : engine.densify(input, order, dtype),
                          op.axis);
  };
  const Lines<const T> a = lines_of(inputs[0]);
  ArrayRef result = engine.allocate({inputs[0]->shape(), dtype}, order);
  const Lines<T> lines(engine, result, op.axis);
  switch (op.kind) {
    case Kind::sum: scan<Kind::sum, T, Total>(a, a, lines, op.reverse); break;
    case Kind::product: scan<Kind::product, T, Total>(a, a, lines, op.reverse); break;
    case Kind::linear: scan<Kind::linear, T, Total>(a, lines_of(inputs[1]), lines, op.reverse); break;
  }
  return engine.densify(std::move(result), order, inputs[0]->dtype());
}

/// It is false if there is a NaN.
template <bool Largest, int Count, class T>
[[gnu::always_inline]] inline bool all_lose(const T* values, T best) {
  int others = 0;
#pragma omp simd reduction(| : others)
  for (int i = 0; i < Count; ++i) others |= (Largest ? values[i] < best : values[i] > best) ? 0 : 1;
  return others == 0;
}

template <bool Largest, class T>
void find_extremes(const Lines<const T>& x, const Lines<std::int64_t>& positions) {
  const std::int64_t length = x.shape()[1];
  const auto wins = [](T value, T best) {
    return (Largest ? value >= best : value <= best) || std::isnan(value);
  };
  const auto along = [&](std::int64_t outer) {
    const Line<const T> values = x.line(outer, 0);
    const Line<std::int64_t> found = positions.line(outer, 0);
    constexpr int block = 32;
    T best = values[0];
    for (std::int64_t i = 0, count = length; i < count;) {
      // An extreme usually stands for long, so the inner loop carries nothing.
      const std::int64_t place = i;
      do {
        found[i++] = place;
        if (i - place != block || values.stride != 1) continue;
        for (; i + block <= count && all_lose<Largest, block>(&values[i], best); i += block)
          std::fill_n(&found[i], block, place);
      } while (i < count && !wins(values[i], best));
      if (i < count) best = values[i];
    }
  };
  for_lines(x.shape(), along, [&](const Bundle& bundle) {
    const auto [outer, first, last] = bundle;
    std::array<std::pair<T, std::int64_t>, Bundle::widest> best;
    for (std::int64_t i = 0; i < length; ++i) {
      for (std::int64_t j = first; j < last; ++j) {
        if (i == 0 || wins(x(outer, i, j), best[j - first].first)) best[j - first] = {x(outer, i, j), i};
        positions(outer, i, j) = best[j - first].second;
      }
    }
  });
}

}  // namespace

runtime::Arrays running_extreme(const TunedCall& call, const ops::Primitive& op) {
  const ArrayRef x = comparable(call.engine, call.inputs[0]);
  const int axis = x->shape().rank() + static_cast<int>(op.parameters[0]);
  ArrayRef positions = call.allocate(row_major(x->shape().rank()));
  visit_number(x->dtype(), [&]<class T>(std::type_identity<T>) {
    (op.parameters[1] != 0 ? find_extremes<true, T>
                           : find_extremes<false, T>)({call.engine, x, axis}, {call.engine, positions, axis});
  });
  return runtime::Arrays::of(std::move(positions));
}

// Floats accumulate in f64, or a long f32 sum would lose its last terms. Integers are unsigned, so they wrap.
runtime::Arrays loop_along(runtime::Engine& engine, const ops::Scan& op, Inputs inputs) {
  const DType dtype = compute_type(inputs[0]->dtype());
  if (dtype == DType::f32) return runtime::Arrays::of(scan_as<float, double>(engine, op, inputs, dtype));
  if (dtype == DType::f64) return runtime::Arrays::of(scan_as<double, double>(engine, op, inputs, dtype));
  return runtime::Arrays::of(scan_as<std::uint64_t, std::uint64_t>(engine, op, inputs, DType::i64));
}

}  // namespace kiln::detail::cpu
