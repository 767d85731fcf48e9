#include "io/onnx/ops/common.hpp"
#include "kiln/array/distances.hpp"
#include "kiln/array/statistics.hpp"

namespace kiln::detail::onnx {
namespace {

/// Reduces over some axes, which stay.
using Reducer = AnyTensor (*)(const AnyTensor& x, const Axes& axes);

template <Reducer Function>
Results reduction(Call& call) {
  const Axes axes = call.list("axes", 1);
  // Without axes the steps before and after the reduction still apply, so an axis of size 1 is reduced.
  const bool reduces_nothing = axes.rank() == 0 && call.flag("noop_with_empty_axes");
  const AnyTensor x = reduces_nothing ? reshape(call[0], {call.shape(0).numel(), 1}) : call[0];
  AnyTensor y = Function(x, reduces_nothing ? Axes{1} : axes);
  if (!is_floating(x.dtype())) y = like(x, std::move(y));
  if (reduces_nothing) return reshape(std::move(y), call.shape(0));
  return call.flag("keepdims", true) ? y
                                     : reshape(y, drop_axes(x.shape(), axis_set("axes", axes, x.shape())));
}

AnyTensor as_real(const AnyTensor& x) {
  return is_floating(x.dtype()) ? x : cast(x, x.executor().has_f64() ? DType::f64 : DType::f32);
}

AnyTensor total(const AnyTensor& x, const Axes& axes) { return sum(cast_up(x), axes, true); }
AnyTensor average(const AnyTensor& x, const Axes& axes) {
  return reduce(Reduce::mean, as_real(x), axes, true);
}
AnyTensor product(const AnyTensor& x, const Axes& axes) {
  return reduce(Reduce::prod, cast_up(x), axes, true);
}
AnyTensor total_of_magnitudes(const AnyTensor& x, const Axes& axes) { return total(map(Fn::abs, x), axes); }
AnyTensor total_of_squares(const AnyTensor& x, const Axes& axes) { return total(square(cast_up(x)), axes); }
AnyTensor length(const AnyTensor& x, const Axes& axes) {
  return vector_norm(as_real(cast_up(x)), 2, axes, true);
}
AnyTensor log_of_total(const AnyTensor& x, const Axes& axes) { return log(total(x, axes)); }
AnyTensor log_sum_exp(const AnyTensor& x, const Axes& axes) {
  return logsumexp(as_real(cast_up(x)), axes, true);
}

/// Of no elements, this is the far end of the dtype's range.
template <Reduce Kind>
AnyTensor extreme_of(const AnyTensor& x, const Axes& axes) {
  const AxisSet set = axis_set("axes", axes, x.shape());
  if (count_along(x.shape(), set) > 0) return reduce(Kind, x, axes, true);
  const TensorSpec spec{collapse_axes(x.shape(), set), x.dtype()};
  if (is_floating(x.dtype())) return full(x.executor(), spec, Kind == Reduce::max ? -infinity : infinity);
  const DTypeTraits& traits = traits_of(x.dtype());
  const auto most = static_cast<std::int64_t>((std::uint64_t{1} << traits.digits) - 1);
  return full(x.executor(), spec, Kind == Reduce::min ? most : traits.is_signed ? -most - 1 : 0);
}

template <Reduce Kind>
Results position_of_extreme(Call& call) {
  const int axis = call.axis("axis", 0);
  const bool keeps = call.flag("keepdims", true);
  if (!call.flag("select_last_index")) return reduce(Kind, call[0], axis, keeps);
  return call.shape(0)[axis] - 1 - reduce(Kind, flip(call[0], axis), axis, keeps);
}

template <ops::Scan::Kind Kind>
Results cumulative(Call& call) {
  const AnyTensor x = cast_up(call[0]);
  const int axis = wrap_existing_axis("axis", call.integer(1), x.shape());
  AnyTensor y = call.flag("reverse") ? flip(x, axis) : x;
  if (call.flag("exclusive") && x.shape()[axis] > 0)
    y = pad_axis(std::move(y), axis, 1, -1, {.value = Kind == ops::Scan::Kind::sum ? 0.0 : 1.0});
  y = like(x, scan(Kind, std::move(y), axis));
  return call.flag("reverse") ? flip(std::move(y), axis) : y;
}

constexpr Operator table[] = {
    {"ReduceSum", reduction<total>},
    {"ReduceMean", reduction<average>},
    {"ReduceProd", reduction<product>},
    {"ReduceMax", reduction<extreme_of<Reduce::max>>},
    {"ReduceMin", reduction<extreme_of<Reduce::min>>},
    {"ReduceL1", reduction<total_of_magnitudes>},
    {"ReduceL2", reduction<length>},
    {"ReduceSumSquare", reduction<total_of_squares>},
    {"ReduceLogSum", reduction<log_of_total>},
    {"ReduceLogSumExp", reduction<log_sum_exp>},
    {"ArgMax", position_of_extreme<Reduce::argmax>},
    {"ArgMin", position_of_extreme<Reduce::argmin>},
    {"CumSum", cumulative<ops::Scan::Kind::sum>},
    {"CumProd", cumulative<ops::Scan::Kind::product>},
    {"LogCumSumExp",
     [](Call& call) -> Results { return logcumsumexp(cast_up(call[0]), call.axis("axis", -1)); }},
};

}  // namespace

std::span<const Operator> reductions_ops() { return table; }

}  // namespace kiln::detail::onnx
