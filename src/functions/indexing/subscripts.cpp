// NumPy's indexing. Positions and slices make a view, and the tensors then select from that by one gather.
#include <algorithm>
#include <utility>
#include <vector>

#include "core/arithmetic.hpp"
#include "functions/indexing/masks.hpp"
#include "ops/formulas.hpp"

namespace kiln::detail {
namespace {

bool is_mask(const AnyTensor& index) { return index.dtype() == DType::boolean; }

/// A slice with a positive step, whose positions may then be reversed.
struct Range {
  static Range of(const Slice& slice, std::int64_t size) {
    if (slice.step == 0) fail("subscript: a slice's step must not be 0");
    if (slice.step > 0) return {slice};
    const auto bound = [&](std::optional<std::int64_t> given, std::int64_t otherwise) {
      return given ? std::clamp<std::int64_t>(*given < 0 ? *given + size : *given, -1, size - 1) : otherwise;
    };
    const std::int64_t last = bound(slice.start, size - 1);
    const std::int64_t step = -std::max(slice.step, -size - 1);
    const std::int64_t count = ceil_div(std::max<std::int64_t>(last - bound(slice.end, -1), 0), step);
    return {{count == 0 ? last + 1 : last - (count - 1) * step, last + 1, step}, true};
  }

  AnyTensor apply(AnyTensor x, int axis) const {
    return reversed(slice(std::move(x), axis, forward.start, forward.end, forward.step), axis);
  }
  AnyTensor reversed(AnyTensor x, int axis) const { return is_reversed ? flip(std::move(x), axis) : x; }

  Slice forward;
  bool is_reversed = false;
};

/// What a list of subscripts does to a tensor of one shape.
class Selection {
 public:
  Selection(std::span<const Subscript> subscripts, const Shape& shape) : shape_(shape) {
    std::int64_t named = 0;
    int ellipses = 0;
    for (const auto& [item, tensor] : subscripts) {
      ellipses += std::holds_alternative<Ellipsis>(item) ? 1 : 0;
      const bool takes_axis =
          std::holds_alternative<Slice>(item) || std::holds_alternative<std::int64_t>(item);
      named += tensor.defined() && is_mask(tensor) ? tensor.rank() : int{takes_axis};
    }
    if (ellipses > 1) fail("subscript: expected at most one ellipsis, got {}", ellipses);
    if (named > shape.rank()) fail("subscript: {} subscripts are too many for shape {}", named, shape);
    for (const Subscript& subscript : subscripts) add(subscript, shape.rank() - named);
    while (next_axis() < shape.rank()) keep({});
  }

  /// The view that the positions and slices make.
  AnyTensor view(AnyTensor x) const {
    for (int axis = 0; axis < x.rank(); ++axis) x = ranges_[axis].apply(std::move(x), axis);
    const Shape shape = view_shape(x.shape());
    return reshape(std::move(x), shape);
  }

  /// x with `source`, which has the shape of the view, in the view's place.
  AnyTensor replace(AnyTensor x, AnyTensor source, int axis = 0) const {
    if (axis == x.rank()) return reshape(std::move(source), x.shape());
    const Range& range = ranges_[axis];
    const auto& [start, end, step] = range.forward;
    AnyTensor part =
        range.reversed(replace(slice(x, axis, start, end, step), std::move(source), axis + 1), axis);
    // A source that replaces everything leaves x a gradient of zero, and not none.
    if (part.shape() == x.shape() && has_tensors()) return part;
    return slice_scatter(std::move(x), std::move(part), axis, start, end, step);
  }

  bool has_tensors() const { return !indices_.empty(); }
  /// Undefined unless a mask is the only tensor.
  AnyTensor lone_mask() const {
    return indices_.size() == 1 && is_mask(indices_[0].tensor) ? indices_[0].tensor : AnyTensor();
  }
  /// Where the tensors' axes go: in their place if they are neighbours among the subscripts, and else first.
  int place() const { return is_scattered_ ? 0 : first_place_; }

  /// The order of the view's axes that puts those of the tensors together at `place`.
  Axes order() const {
    Axes indexed;
    Axes others;
    for (int axis = 0; axis < origins_.rank(); ++axis)
      (indexed_.contains(axis) ? indexed : others).push_back(axis);
    return concat_shapes(concat_shapes(sub_shape(others, 0, place()), indexed),
                         sub_shape(others, place(), others.rank()));
  }

  /// The view in that order, with the tensors' axes merged into one.
  AnyTensor lines(AnyTensor view) const {
    return flatten(permute(std::move(view), order()), place(), place() + indexed_count_ - 1);
  }

  /// The positions along that axis which the tensors select, in their broadcast shape.
  AnyTensor positions(std::string_view op) const {
    AnyTensor positions;
    for (const auto& [tensor, axis, size] : indices_) {
      AnyTensor own = is_mask(tensor) ? positions_of_true(tensor) : from_start(as_index(op, tensor), size);
      // One position out of range could make a sum that is in range.
      if (!is_mask(tensor) && (indices_.size() > 1 || axis != place()))
        own = checked_index(op, own, axis, size);
      if (positions.defined()) shared_shape(op, positions.shape(), own.shape());
      positions = positions.defined() ? positions * size + own : own;
    }
    return positions;
  }

 private:
  struct Index {
    AnyTensor tensor;
    int axis;
    /// The number of positions in the axes that it selects from.
    std::int64_t size;
  };

  int next_axis() const { return static_cast<int>(ranges_.size()); }

  void keep(const Slice& slice) {
    origins_.push_back(next_axis());
    ranges_.push_back(Range::of(slice, shape_[next_axis()]));
  }

  void add(const Subscript& subscript, std::int64_t unnamed) {
    const auto* const position = std::get_if<std::int64_t>(&subscript.item);
    // Beside tensors, a position counts as one without axes.
    const bool is_advanced = subscript.tensor.defined() || position != nullptr;
    is_scattered_ = is_scattered_ || (is_advanced && first_place_ >= 0 && !was_advanced_);
    if (is_advanced && first_place_ < 0) first_place_ = origins_.rank();
    was_advanced_ = is_advanced;

    const int axis = next_axis();
    if (subscript.tensor.defined()) {
      add_tensor(subscript.tensor);
    } else if (position != nullptr) {
      if (*position < -shape_[axis] || *position >= shape_[axis])
        fail("subscript: index {} is out of range for axis {} of {}", *position, axis, shape_);
      ranges_.push_back({{*position, *position == -1 ? shape_[axis] : *position + 1}});
    } else if (const auto* const slice = std::get_if<Slice>(&subscript.item)) {
      keep(*slice);
    } else if (std::holds_alternative<NewAxis>(subscript.item)) {
      origins_.push_back(-1);
    } else {
      for (; unnamed > 0; --unnamed) keep({});
    }
  }

  void add_tensor(const AnyTensor& tensor) {
    const int axis = next_axis();
    const Shape covered = sub_shape(shape_, axis, axis + (is_mask(tensor) ? tensor.rank() : 1));
    if (is_mask(tensor) && tensor.shape() != covered)
      fail("subscript: a mask of shape {} does not match the axes from {} on of {}", tensor.shape(), axis,
           shape_);
    indices_.push_back({tensor, axis, covered.numel()});
    // A mask without axes selects from a new one.
    for (int i = 0; i < std::max(covered.rank(), 1); ++i, ++indexed_count_) {
      indexed_.insert(origins_.rank());
      covered.rank() == 0 ? origins_.push_back(-1) : keep({});
    }
  }

  Shape view_shape(const Shape& sliced) const {
    Shape shape;
    for (const std::int64_t origin : origins_)
      shape.push_back(origin < 0 ? 1 : sliced[static_cast<int>(origin)]);
    return shape;
  }

  Shape shape_;
  std::vector<Range> ranges_;
  /// For each axis of the view, the axis that it comes from, or -1 if it is new.
  Axes origins_;
  std::vector<Index> indices_;
  /// The axes of the view that the tensors select from.
  AxisSet indexed_;
  int indexed_count_ = 0;
  int first_place_ = -1;
  bool was_advanced_ = false;
  bool is_scattered_ = false;
};

/// `lines` with the shape of the positions in place of `axis`.
Shape selected_shape(const Shape& lines, int axis, const Shape& positions) {
  return concat_shapes(concat_shapes(sub_shape(lines, 0, axis), positions),
                       sub_shape(lines, axis + 1, lines.rank()));
}

AnyTensor broadcast_values(std::string_view op, AnyTensor values, const Shape& shape) {
  const Shape given = values.shape();
  while (values.rank() > shape.rank() && values.shape()[0] == 1) values = squeeze(std::move(values), 0);
  if (!broadcasts_to(values.shape(), shape))
    fail("{}: a source of shape {} does not broadcast to {}", op, given, shape);
  return expand(std::move(values), shape);
}

AnyTensor put_in_lines(std::string_view op, const Selection& selection, AnyTensor lines,
                       const AnyTensor& values, bool accumulates) {
  const int axis = selection.place();
  const Shape shape = lines.shape();
  const AnyTensor mask = selection.lone_mask();
  if (mask.defined() && broadcasts_to(values.shape(), with_size(shape, axis, 1))) {
    return where(reshape(mask, line_shape(shape.rank(), axis, shape[axis])),
                 accumulates ? lines + values : values, lines);
  }
  const AnyTensor positions = selection.positions(op);
  AnyTensor index = spread_index(positions, shape, axis);
  AnyTensor source =
      reshape(broadcast_values(op, values, selected_shape(shape, axis, positions.shape())), index.shape());
  if (accumulates) return accumulate({axis, op}, std::move(lines), std::move(index), std::move(source));
  return run(ops::Scatter{axis, op, mask.defined()}, std::move(lines), std::move(index), std::move(source));
}

}  // namespace

AnyTensor subscript(AnyTensor x, std::span<const Subscript> subscripts) {
  const Selection selection(subscripts, x.shape());
  x = selection.view(std::move(x));
  if (!selection.has_tensors()) return x;
  x = selection.lines(std::move(x));
  AnyTensor positions = selection.positions("subscript");
  const Shape shape = selected_shape(x.shape(), selection.place(), positions.shape());
  const ops::Gather op{selection.place(), "subscript", selection.lone_mask().defined()};
  return reshape(gather_lines(op, std::move(x), std::move(positions)), shape);
}

AnyTensor index_put(AnyTensor x, std::span<const Subscript> subscripts, Operand values, bool accumulates,
                    std::string_view op) {
  const Selection selection(subscripts, x.shape());
  AnyTensor source = as_tensor(std::exchange(values, 0), x.executor(), x.dtype());
  if (selection.has_tensors()) {
    AnyTensor view = selection.view(x);
    const Shape ordered = permute(view, selection.order()).shape();
    source = put_in_lines(op, selection, selection.lines(std::move(view)), source, accumulates);
    source = permute(reshape(std::move(source), ordered), inverse_permutation(selection.order()));
  } else {
    const AnyTensor view = selection.view(x);
    source = broadcast_values(op, std::move(source), view.shape());
    if (accumulates) source = view + source;
  }
  return selection.replace(std::move(x), std::move(source));
}

}  // namespace kiln::detail
