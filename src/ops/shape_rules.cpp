#include "ops/shape_rules.hpp"

#include <algorithm>
#include <array>

#include "core/fail.hpp"
#include "core/nested_layout.hpp"
#include "core/shape_math.hpp"
#include "ir/typing.hpp"
#include "kernel/access.hpp"
#include "kernel/plan.hpp"
#include "ops/composite/primitive.hpp"
#include "ops/fused_nests.hpp"

namespace kiln::detail {
namespace {

bool needs_numbers(ops::Fn fn) {
  using enum ops::Fn;
  constexpr std::array functions{neg,       sub, trunc_divide, floor_divide, fmod,
                                 remainder, pow, shift_left,   shift_right};
  return std::ranges::find(functions, fn) != functions.end();
}

/// The shape rule of each op. Arguments that Kiln's own functions build, such as axes and windows, were
/// checked by those functions; the rules check what comes from the user's tensors.
class Rules {
 public:
  Rules(ops::Call& call, Specs inputs) : call_(call), inputs_(inputs) {}

  void operator()(const ops::Full& full) { yield(full.spec); }
  void operator()(const ops::Arange& arange) { yield({arange.count, arange.dtype}); }

  void operator()(const ops::Kernel& op) {
    for (const TensorSpec& spec : op.outputs) yield(spec);
    kernel::plan_launch(kernel::Access::checked(op.program), op.threads, inputs_, op.outputs, op.scalars);
  }

  void operator()(const ops::Random& random) {
    if (random.distribution != ops::Random::Distribution::bits) require_floating(random.spec.dtype);
    yield(random.spec);
  }

  void operator()(const ops::Map& map) {
    if (!ir::takes(map.fn, map.dtype) || (map.dtype == DType::boolean && needs_numbers(map.fn))) {
      fail("{}: not defined for {} tensors", name(), map.dtype);
    }
    TensorSpec& result = call_.results.emplace_back(input(0));
    result.dtype = ir::info(map.fn).is_predicate() ? DType::boolean : map.dtype;
    for (const TensorSpec* other : inputs_.subspan(1)) {
      if (other->shape == result.shape) continue;
      const std::optional<Shape> shape = try_broadcast(result.shape, other->shape);
      if (!shape) fail("{}: shapes do not broadcast: {} and {}", name(), result.shape, other->shape);
      result.shape = *shape;
    }
    if (result != input(0)) check_spec(name(), result);
  }

  void operator()(const ops::Reduce& reduce) {
    using Kind = ops::Reduce::Kind;
    const auto& [shape, dtype] = input(0);
    const bool accumulates =
        reduce.kind == Kind::sum || reduce.kind == Kind::mean || reduce.kind == Kind::prod;
    if (reduce.kind == Kind::mean) require_floating(dtype);
    if (!accumulates && count_along(shape, reduce.axes) == 0)
      fail("{}: cannot reduce an empty axis of {}", name(), shape);
    const bool keeps_dtype =
        accumulates ? is_floating(dtype) : reduce.kind == Kind::max || reduce.kind == Kind::min;
    yield({collapse_axes(shape, reduce.axes), keeps_dtype ? dtype : DType::i64});
  }

  void operator()(const ops::Scan& /*scan*/) { yield({input(0).shape, common_dtype()}); }

  void operator()(const ops::Argsort& sort) {
    yield({with_size(input(0).shape, sort.axis, sort.count), DType::i64});
  }

  void operator()(const ops::Reshape& reshape) {
    yield({reshape.shape, input(0).dtype});
    if (reshape.shape.numel() != input(0).shape.numel()) {
      fail("reshape: cannot make {} of {}, which has {} elements", reshape.shape, input(0).shape,
           input(0).shape.numel());
    }
  }

  void operator()(const ops::Permute& permute) {
    Shape shape;
    for (const std::int64_t axis : permute.axes) shape.push_back(input(0).shape[static_cast<int>(axis)]);
    yield({shape, input(0).dtype});
  }

  void operator()(const ops::Expand& expand) {
    yield({expand.shape, input(0).dtype});
    if (!broadcasts_to(input(0).shape, expand.shape)) {
      fail("expand: {} does not broadcast to {}", input(0).shape, expand.shape);
    }
  }

  void operator()(const ops::Slice& slice) {
    yield({with_size(input(0).shape, slice.axis, slice.length), input(0).dtype});
  }

  void operator()(const ops::SliceScatter& scatter) {
    const Shape part = with_size(input(0).shape, scatter.slice.axis, scatter.slice.length);
    if (input(1).shape != part)
      fail("slice_scatter: expected a source of shape {}, got {}", part, input(1).shape);
    yield({input(0).shape, common_dtype()});
  }

  void operator()(const ops::Concat& concat) {
    std::int64_t length = 0;
    for (const TensorSpec* part : inputs_) {
      require_equal_except(concat.axis, input(0).shape, part->shape);
      if (__builtin_add_overflow(length, part->shape[concat.axis], &length))
        fail("cat: the size overflows 64 bits");
    }
    yield({with_size(input(0).shape, concat.axis, length), common_dtype()});
  }

  void operator()(const ops::Gather& gather) {
    require_index(gather.axis);
    yield({input(1).shape, input(0).dtype});
  }

  void operator()(const OneOf<ops::Scatter, ops::ScatterAdd> auto& scatter) {
    require_index(scatter.axis);
    require_same_dtype(input(0), input(2));
    yield(input(0));
  }

  void operator()(const ops::Matmul& /*matmul*/) {
    const DType dtype = common_dtype();
    if (dtype == DType::boolean) fail("matmul: not defined for bool tensors");
    yield({with_size(input(0).shape, -1, input(1).shape[-1]), dtype});
  }

  void operator()(const ops::Conv& conv) {
    yield({spatial(input(0).shape[0], input(1).shape[0], conv.window, &ops::WindowAxis::output),
           common_dtype()});
  }

  void operator()(const ops::ConvDataGrad& grad) {
    const std::int64_t channels = input(1).shape[1] * grad.conv.groups;
    yield({spatial(input(0).shape[0], channels, grad.conv.window, &ops::WindowAxis::input), common_dtype()});
  }

  void operator()(const ops::ConvWeightGrad& grad) {
    const std::int64_t channels = input(1).shape[1] / grad.conv.groups;
    yield({spatial(input(0).shape[1], channels, grad.conv.window, &ops::WindowAxis::size), common_dtype()});
  }

  void operator()(const ops::MaxPool& pool) {
    const Shape shape = spatial(input(0).shape[0], input(0).shape[1], pool.window, &ops::WindowAxis::output);
    yield({shape, input(0).dtype});
    yield({shape, pool.window.taps() <= 256 ? DType::u8 : DType::i32});
  }

  void operator()(const ops::MaxPoolGrad& grad) {
    yield({spatial(input(0).shape[0], input(0).shape[1], grad.window, &ops::WindowAxis::input),
           input(0).dtype});
  }

  void operator()(const ops::Composite& composite) {
    const auto results = [&](const auto& op) { return op.results(inputs_); };
    for (const TensorSpec& result : std::visit(results, composite)) yield(result);
  }

  void operator()(const Fused& /*fused*/) { fail("fused: only a fusion queue can run this op"); }

 private:
  std::string_view name() const { return ops::name(call_.op); }
  const TensorSpec& input(std::size_t position) const { return *inputs_[position]; }

  void yield(const TensorSpec& result) {
    check_spec(name(), result);
    if (is_complex(result.dtype)) fail("{}: not defined for {} tensors", name(), result.dtype);
    call_.results.push_back(result);
  }

  static Shape spatial(std::int64_t first, std::int64_t second, const ops::Window& window,
                       std::int64_t ops::WindowAxis::* size) {
    Shape shape{first, second};
    for (int axis = 0; axis < window.rank; ++axis) shape.push_back(window.axes[axis].*size);
    return shape;
  }

  void require_floating(DType dtype) const {
    if (!is_floating(dtype)) fail("{}: expected a floating dtype, got {}", name(), dtype);
  }

  void require_same_dtype(const TensorSpec& a, const TensorSpec& b) const {
    if (a.dtype != b.dtype) fail("{}: dtypes differ: {} and {}", name(), a.dtype, b.dtype);
  }

  DType common_dtype() const {
    for (const TensorSpec* other : inputs_) require_same_dtype(input(0), *other);
    return input(0).dtype;
  }

  void require_equal_except(int axis, const Shape& a, const Shape& b) const {
    if (a.rank() != b.rank() || with_size(a, axis, 0) != with_size(b, axis, 0)) {
      fail("{}: shapes may differ only along axis {}, got {} and {}", name(), axis, a, b);
    }
  }

  void require_index(int axis) const {
    require_equal_except(axis, input(0).shape, input(1).shape);
    if (input(0).shape[axis] == 0 && input(1).shape.numel() > 0) {
      fail("{}: cannot index the empty axis {} of {}", name(), axis, input(0).shape);
    }
  }

  ops::Call& call_;
  Specs inputs_;
};

}  // namespace

void infer_results(ops::Call& call, Specs inputs) { std::visit(Rules(call, inputs), call.op); }

bool is_view(const ops::Op& op) {
  return std::visit([]<class T>(const T&) { return ViewOp<T>; }, op);
}

bool is_linear(const ops::Op& op) {
  if (const auto* const reduce = std::get_if<ops::Reduce>(&op))
    return reduce->kind == ops::Reduce::Kind::sum || reduce->kind == ops::Reduce::Kind::mean;
  if (const auto* const scan = std::get_if<ops::Scan>(&op)) return scan->kind == ops::Scan::Kind::sum;
  return std::visit(
      []<class T>(const T&) {
        return ViewOp<T> ||
               OneOf<T, ops::SliceScatter, ops::Concat, ops::Gather, ops::Scatter, ops::ScatterAdd>;
      },
      op);
}

bool is_bilinear(const ops::Op& op) {
  return std::visit(
      []<class T>(const T&) {
        return OneOf<T, ops::Matmul, ops::Conv, ops::ConvDataGrad, ops::ConvWeightGrad>;
      },
      op);
}

bool checks_indices(const ops::Op& op) {
  if (const auto* const fused = std::get_if<Fused>(&op))
    return std::ranges::any_of(fused->nests->members,
                               [](const auto& member) { return member.nest->has_tables; });
  if (const ops::Primitive* const primitive = primitive_in(op)) return primitive->rules->reports_faults;
  return std::visit([]<class T>(const T&) { return IndexOp<T> || std::same_as<T, ops::Kernel>; }, op);
}

std::optional<Layout> view_layout(const ops::Op& view, const Layout& input) {
  if (const auto* reshape = std::get_if<ops::Reshape>(&view)) return input.reshaped(reshape->shape);
  if (const auto* permute = std::get_if<ops::Permute>(&view)) return input.permuted(permute->axes);
  if (const auto* expand = std::get_if<ops::Expand>(&view)) return input.expanded(expand->shape);
  const auto& slice = std::get<ops::Slice>(view);
  return input.sliced(slice.axis, slice.start, slice.length, slice.step);
}

bool apply_view(const ops::Op& view, NestedLayout& layout, std::int64_t start) {
  if (const auto* reshape = std::get_if<ops::Reshape>(&view)) return layout.reshape(reshape->shape);
  if (const auto* slice = std::get_if<ops::Slice>(&view))
    return layout.slice(slice->axis, start, slice->length, slice->step);
  if (const auto* permute = std::get_if<ops::Permute>(&view)) {
    layout.permute(permute->axes);
  } else {
    layout.expand(std::get<ops::Expand>(view).shape);
  }
  return true;
}

}  // namespace kiln::detail
