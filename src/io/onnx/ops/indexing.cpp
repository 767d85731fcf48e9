#include <algorithm>

#include "io/onnx/ops/common.hpp"
#include "kiln/array/arranging.hpp"
#include "kiln/array/placing.hpp"
#include "kiln/array/searching.hpp"

namespace kiln::detail::onnx {
namespace {

/// An input of indices into an axis of `size`, with the negative ones counted from its end.
AnyTensor indices_of(const Call& call, int input, std::int64_t size) {
  AnyTensor indices = as_index("indices", call[input]);
  if (call.value(input).is_known_natural()) return indices;
  // One that lies before the start stays as it is, so that the error shows it.
  return where(both(map(Fn::lt, indices, 0), map(Fn::ge, indices, -size)), indices + size, indices);
}

Results gather_slices(Call& call) {
  const int axis = call.axis("axis", 0);
  const Shape& data = call.shape(0);
  if (call.value(1).is_on_host() && call.shape(1).rank() == 0) return select(call[0], axis, call.integer(1));
  const Shape shape = concat_shapes(concat_shapes(sub_shape(data, 0, axis), call.shape(1)),
                                    sub_shape(data, axis + 1, data.rank()));
  call.make_room(shape);
  return reshape(index_select(call[0], axis, reshape(indices_of(call, 1, data[axis]), call.shape(1).numel())),
                 shape);
}

Results gather_elements(Call& call) {
  const int axis = call.axis("axis", 0);
  return gather(call[0], axis, indices_of(call, 1, call.shape(0)[axis]));
}

/// A subscript for each of the `batch` first axes, and then one for each coordinate on the last axis of
/// `indices`.
std::vector<Subscript> subscripts_of(const AnyTensor& indices, std::int64_t batch = 0) {
  if (batch < 0 || batch >= indices.rank() || indices.shape()[-1] > max_rank)
    fail("cannot take {} batch axes and coordinates from indices of shape {}", batch, indices.shape());
  std::vector<Subscript> subscripts;
  for (int axis = 0; axis < batch; ++axis)
    subscripts.emplace_back().tensor = select(positions_along(indices, axis), -1, 0);
  for (AnyTensor& coordinate : unbind(indices, -1)) subscripts.emplace_back().tensor = std::move(coordinate);
  return subscripts;
}

Results gather_coordinates(Call& call) {
  return subscript(call[0], subscripts_of(call[1], call.integer("batch_dims", 0)));
}

std::string_view reduction_of(const Call& call) {
  return call.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
}

AnyTensor scatter_by(std::string_view reduction, const AnyTensor& x, int axis, const AnyTensor& indices,
                     const AnyTensor& updates) {
  using enum ScatterReduction;
  if (reduction == "none") return scatter(x, axis, indices, like(x, updates));
  if (reduction == "add") return scatter_add(x, axis, indices, like(x, updates));
  if (reduction == "mean") {
    const AnyTensor ones = full(x.executor(), {updates.shape(), DType::i64}, 1);
    const AnyTensor counts = scatter_add(full(x.executor(), {x.shape(), DType::i64}, 1), axis, indices, ones);
    const DType wide = is_floating(x.dtype()) ? compute_type(x.dtype()) : DType::i64;
    const AnyTensor sums = scatter_add(cast(x, wide), axis, indices, cast(updates, wide));
    return like(x, map(is_floating(wide) ? Fn::div : Fn::floor_divide, sums, counts));
  }
  return scatter_reduce(x, axis, indices, like(x, updates),
                        reduction == "mul"   ? prod
                        : reduction == "max" ? amax
                                             : amin,
                        true);
}

Results scatter_elements(Call& call) {
  const int axis = call.axis("axis", 0);
  return scatter_by(reduction_of(call), call[0], axis, indices_of(call, 1, call.shape(0)[axis]), call[2]);
}

Results scatter_coordinates(Call& call) {
  const AnyTensor x = call[0];
  const std::vector<Subscript> subscripts = subscripts_of(call[1]);
  const std::string_view reduction = reduction_of(call);
  if (reduction == "none" || reduction == "add")
    return index_put(x, subscripts, like(x, call[2]), reduction == "add", "indices");
  const AnyTensor positions =
      subscript(reshape(iota(x.executor(), x.shape().numel()), x.shape()), subscripts);
  const auto flat = [](const AnyTensor& tensor) { return reshape(tensor, tensor.shape().numel()); };
  return reshape(scatter_by(reduction, flat(x), 0, flat(positions), flat(call[2])), x.shape());
}

/// Writes each sample's rows into a cache, from that sample's position on.
Results scatter_rows(Call& call) {
  const int axis = call.axis("axis", -2);
  const AnyTensor update = call[1];
  AnyTensor positions = positions_along(update, axis);
  if (call.has(2))
    positions = positions + reshape(call[2], line_shape(update.rank(), 0, call.shape(2).numel()));
  if (call.choice("mode", {"linear", "circular"}) == "circular")
    positions = map(Fn::remainder, positions, call.shape(0)[axis]);
  return scatter_by("none", call[0], axis, expand(positions, update.shape()), update);
}

Results find_nonzero(Call& call) { return transpose(nonzero(call[0]), 0, 1); }

Results compress(Call& call) {
  const AnyTensor x = call.has("axis") ? call[0] : reshape(call[0], call.shape(0).numel());
  return index_select(x, call.integer("axis", 0), select(nonzero(call[1]), 1, 0));
}

Results one_hot_of(Call& call) {
  const std::int64_t depth = call.integer(1);
  const int axis = wrap_new_axis("axis", call.integer("axis", -1), call.shape(0));
  const Shape shape = insert_axis(call.shape(0), axis, depth);
  call.make_room(shape);
  const AnyTensor indices = unsqueeze(cast(call[0], DType::i64), axis);
  const AnyTensor classes = positions_along(expand(indices, shape), axis);
  return where(equal(where(map(Fn::lt, indices, 0), indices + depth, indices), classes),
               select(call[2], 0, 1), select(call[2], 0, 0));
}

Results reverse_sequences(Call& call) {
  const AnyTensor x = call[0];
  const int time = call.axis("time_axis", 0);
  const AnyTensor steps = positions_along(x, time);
  const AnyTensor lengths =
      reshape(call[1], line_shape(x.rank(), call.axis("batch_axis", 1), call.shape(1).numel()));
  return gather(x, time, expand(where(map(Fn::lt, steps, lengths), lengths - 1 - steps, steps), x.shape()));
}

Results top_k(Call& call) {
  const auto [values, indices] = sort(call[0], call.has(1) ? call.integer(1) : call.integer("k"),
                                      call.axis("axis", -1), call.flag("largest", true));
  return {values, indices};
}

Results unique_of(Call& call) {
  const int axis = call.has("axis") ? call.axis("axis") : 0;
  const AnyTensor x = call.has("axis") ? call[0] : reshape(call[0], call.shape(0).numel());
  const auto [values, inverse, counts] =
      distinct_slices(x, call.has("axis") ? std::optional(axis) : std::nullopt, true);
  const AnyTensor firsts =
      scatter_reduce(counts, 0, inverse, iota(x.executor(), x.shape()[axis]), ScatterReduction::amin, false);
  if (call.flag("sorted", true)) return {values, firsts, inverse, counts};
  const AnyTensor order = argsort(firsts, 0, false);
  return {index_select(values, axis, order), index_select(firsts, 0, order),
          index_select(argsort(order, 0, false), 0, inverse), index_select(counts, 0, order)};
}

constexpr Operator table[] = {
    {"Gather", gather_slices},
    {"GatherElements", gather_elements},
    {"GatherND", gather_coordinates},
    {"Scatter", scatter_elements},
    {"ScatterElements", scatter_elements},
    {"ScatterND", scatter_coordinates},
    {"TensorScatter", scatter_rows},
    {"NonZero", find_nonzero},
    {"Compress", compress},
    {"OneHot", one_hot_of, pure, at(1, 2)},
    {"ReverseSequence", reverse_sequences},
    {"TopK", top_k},
    {"Unique", unique_of},
};

}  // namespace

std::span<const Operator> indexing_ops() { return table; }

}  // namespace kiln::detail::onnx
