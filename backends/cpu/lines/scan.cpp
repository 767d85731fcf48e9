#include <array>
#include <utility>

#include "cpu/lines/lines.hpp"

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
  for_bundles(result.shape(), [&](const Bundle& bundle) {
    const auto [outer, first, last] = bundle;
    // A lone running value stays in a register.
    if (Total total = start; last - first == 1) {
      for (std::int64_t step = 0; step < length; ++step) advance(total, outer, step, first);
      return;
    }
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

}  // namespace

// Floats accumulate in f64, or a long f32 sum would lose its last terms. Integers are unsigned, so they wrap.
runtime::Arrays loop_along(runtime::Engine& engine, const ops::Scan& op, Inputs inputs) {
  const DType dtype = compute_type(inputs[0]->dtype());
  if (dtype == DType::f32) return runtime::Arrays::of(scan_as<float, double>(engine, op, inputs, dtype));
  if (dtype == DType::f64) return runtime::Arrays::of(scan_as<double, double>(engine, op, inputs, dtype));
  return runtime::Arrays::of(scan_as<std::uint64_t, std::uint64_t>(engine, op, inputs, DType::i64));
}

}  // namespace kiln::detail::cpu
