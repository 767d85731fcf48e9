#include <algorithm>

#include "core/arithmetic.hpp"
#include "io/onnx/ops/common.hpp"
#include "kiln/functional/images.hpp"

namespace kiln::detail::onnx {
namespace {

Results shape_of(Call& call) {
  const Shape& shape = call.shape(0);
  const auto bound = [&](std::string_view name, std::int64_t fallback) {
    const std::int64_t axis = call.integer(name, fallback);
    return static_cast<int>(std::clamp<std::int64_t>(axis < 0 ? axis + shape.rank() : axis, 0, shape.rank()));
  };
  const int first = bound("start", 0);
  const Shape sizes = sub_shape(shape, first, std::max(bound("end", shape.rank()), first));
  return Value::of<std::int64_t>(sizes, sizes.rank());
}

Results reshape_to(Call& call) {
  Shape shape = call.integers(1);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == 0 && !call.flag("allowzero")) shape[axis] = call.shape(0)[axis];
  }
  return reshape(call[0], shape);
}

Results flatten_at(Call& call) {
  const int rank = call.shape(0).rank();
  return as_matrix(call[0], call.integer("axis", 1) == rank ? rank : call.axis("axis", 1));
}

Results squeeze_axes(Call& call) {
  const Shape& shape = call.shape(0);
  const Axes named = call.list("axes", 1);
  const AxisSet axes = axis_set("axes", named, shape);
  Shape kept;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (named.rank() > 0 && axes.contains(axis) && shape[axis] != 1)
      fail("axis {} of {} is not of size 1", axis, shape);
    if (!axes.contains(axis) || shape[axis] != 1) kept.push_back(shape[axis]);
  }
  return reshape(call[0], kept);
}

Results unsqueeze_axes(Call& call) {
  const Axes named = call.list("axes", 1);
  if (named.rank() == 0) return call.value(0);
  Shape shape = concat_shapes(call.shape(0), named);
  const AxisSet axes = axis_set("axes", named, shape);
  for (int axis = 0, next = 0; axis < shape.rank(); ++axis)
    shape[axis] = axes.contains(axis) ? 1 : call.shape(0)[next++];
  return reshape(call[0], shape);
}

Results permute_axes(Call& call) {
  Integers reversed;
  for (int axis = call.shape(0).rank() - 1; axis >= 0; --axis) reversed.push_back(axis);
  return permute(call[0], call.integers("perm", std::move(reversed)));
}

/// Unlike `expand`, a size of 1 keeps the input's size.
Results broadcast(Call& call) {
  const Shape wanted = call.integers(1);
  const std::optional<Shape> shape = try_broadcast(call.shape(0), wanted);
  if (!shape) fail("cannot broadcast {} with {}", call.shape(0), wanted);
  call.make_room(*shape);
  return Value::broadcast(call.compact(0), *shape);
}

Results repeat(Call& call) {
  const Sizes counts = call.integers(1);
  if (counts.rank() != call.shape(0).rank())
    fail("expected a count for each axis of {}, got {}", call.shape(0), counts);
  call.make_room(counts);
  call.make_room({counts.numel(), call.shape(0).numel()});
  return tile(call[0], counts);
}

Results concatenate(Call& call) {
  AnyTensors parts = call.all();
  // An exporter may start a concatenation with an empty tensor of any shape.
  AnyTensors filled;
  for (const AnyTensor& part : parts) {
    if (part.shape().numel() > 0) filled.push_back(part);
  }
  return cat(filled.empty() ? parts : filled, call.integer("axis"));
}

Results split_along(Call& call) {
  const int axis = call.axis("axis", 0);
  Integers sizes = call.list("split", 1);
  if (sizes.empty()) {
    const std::int64_t total = call.shape(0)[axis];
    const auto each = ceil_div<std::int64_t>(total, call.outputs());
    for (int i = 0; i < call.outputs(); ++i)
      sizes.push_back(std::clamp<std::int64_t>(total - i * each, 0, each));
  }
  Values parts;
  for (AnyTensor& part : split(call[0], sizes, axis)) parts.push_back(std::move(part));
  return parts;
}

AnyTensor slice_axis(AnyTensor x, int axis, std::int64_t start, std::int64_t end, std::int64_t step) {
  if (step >= 0) return slice(std::move(x), axis, start, end, step);
  const std::int64_t size = x.shape()[axis];
  if (size == 0) return x;
  const std::int64_t last = std::clamp<std::int64_t>(start < 0 ? start + size : start, 0, size - 1);
  const std::int64_t before = std::clamp<std::int64_t>(end < 0 ? end + size : end, -1, size - 1);
  if (last <= before) return slice(std::move(x), axis, 0, 0, 1);
  const std::int64_t distance = -std::max(step, -size);
  return flip(slice(std::move(x), axis, last - (last - before - 1) / distance * distance, last + 1, distance),
              axis);
}

Results slice_axes(Call& call) {
  const Integers starts = call.list("starts", 1);
  const Integers ends = call.list("ends", 2);
  const Integers axes = call.list("axes", 3);
  const Integers steps = call.list("steps", 4);
  for (const Integers* list : {&ends, &axes, &steps}) {
    if (list->size() != starts.size() && (list == &ends || !list->empty()))
      fail("expected as many ends, axes and steps as starts, got {} and {}", list->size(), starts.size());
  }
  AnyTensor x = call[0];
  for (int i = 0; i < std::ssize(starts); ++i) {
    const int axis = wrap_existing_axis("axes", axes.empty() ? i : axes[i], x.shape());
    x = slice_axis(std::move(x), axis, starts[i], ends[i], steps.empty() ? 1 : steps[i]);
  }
  return x;
}

/// The mode's pattern goes on where the padding is wider than the axis, which `pad` refuses.
AnyTensor pad_repeatedly(AnyTensor x, int axis, std::int64_t before, std::int64_t after, PadMode mode) {
  const std::int64_t size = x.shape()[axis];
  if (size == 0 || std::max(before, after) < size || std::max({before, after, -before, -after}) > 1 << 30)
    return pad_axis(std::move(x), axis, before, after, {mode});
  const std::int64_t period = mode == PadMode::circular ? size : std::max<std::int64_t>(2 * size - 2, 1);
  const AnyTensor phase = map(Fn::remainder, arange(x.executor(), -before, size + after, 1, {}), period);
  return index_select(std::move(x), axis, where(map(Fn::lt, phase, size), phase, period - phase));
}

Results pad_axes(Call& call) {
  const Integers pads = call.list("pads", 1);
  const Axes axes = call.has(3) ? Axes(call.integers(3)) : axes_between(0, call.shape(0).rank());
  if (std::ssize(pads) != 2 * std::int64_t{axes.rank()})
    fail("expected two pads for each of {} axes, got {}", axes.rank(), pads.size());
  const std::string_view mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const double value = call.has(2) && call.shape(2).numel() > 0 ? call.real(2, 0) : call.real("value", 0);
  AnyTensor x = call[0];
  for (int i = 0; i < axes.rank(); ++i) {
    const int axis = wrap_existing_axis("axes", axes[i], x.shape());
    const std::int64_t before = pads[i];
    const std::int64_t after = pads[i + axes.rank()];
    call.make_room(with_size(x.shape(), axis, std::max<std::int64_t>({before, after, 0})));
    if (mode == "reflect" || mode == "wrap") {
      x = pad_repeatedly(std::move(x), axis, before, after,
                         mode == "wrap" ? PadMode::circular : PadMode::reflect);
    } else {
      x = pad_axis(std::move(x), axis, before, after,
                   mode == "edge" ? PadOptions{PadMode::replicate} : PadOptions{.value = value});
    }
  }
  return x;
}

Results centre_crop_or_pad(Call& call) {
  const Shape sizes = call.integers(1);
  const Axes axes = call.has("axes") ? Axes(call.integers("axes")) : axes_between(0, call.shape(0).rank());
  call.make_room(sizes);
  AnyTensor x = call[0];
  for (int i = 0; i < axes.rank(); ++i) {
    const int axis = wrap_existing_axis("axes", axes[i], x.shape());
    const std::int64_t extra = sizes[i] - x.shape()[axis];
    x = pad_axis(std::move(x), axis, extra / 2, extra - extra / 2);
  }
  return x;
}

std::int64_t block_size(const Call& call) {
  const std::int64_t block = call.integer("blocksize");
  if (block < 1 || block > 1 << 30) fail("expected a block size from 1 to 2^30, got {}", block);
  return block;
}

// `pixel_shuffle` has the channel outermost within the depth, which is the mode CRD.

Results depth_to_space(Call& call) {
  const std::int64_t block = block_size(call);
  if (call.choice("mode", {"DCR", "CRD"}) == "CRD") return pixel_shuffle(call[0], block);
  return pixel_shuffle(channel_shuffle(call[0], block * block), block);
}

Results space_to_depth(Call& call) {
  AnyTensor y = pixel_unshuffle(call[0], block_size(call));
  return call.choice("mode", {"DCR", "CRD"}) == "CRD" ? y : channel_shuffle(y, call.shape(0)[1]);
}

Results triangle_of(Call& call) {
  return triangle(call[0], call.has(1) ? call.integer(1) : 0, call.flag("upper", true));
}

constexpr Operator table[] = {
    {"Shape", shape_of},
    {"Size", [](Call& call) -> Results { return Value::of(call.shape(0).numel()); }},
    {"Reshape", reshape_to},
    {"Flatten", flatten_at},
    {"Squeeze", squeeze_axes},
    {"Unsqueeze", unsqueeze_axes},
    {"Transpose", permute_axes},
    {"Expand", broadcast},
    {"Tile", repeat},
    {"Concat", concatenate},
    {"Split", split_along},
    {"Slice", slice_axes},
    {"Pad", pad_axes, pure, at(2)},
    {"CenterCropPad", centre_crop_or_pad},
    {"DepthToSpace", depth_to_space},
    {"SpaceToDepth", space_to_depth},
    {"Trilu", triangle_of},
};

}  // namespace

std::span<const Operator> shapes_ops() { return table; }

}  // namespace kiln::detail::onnx
