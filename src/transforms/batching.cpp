// The batching rule of each descriptor.
#include "transforms/batching.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/arithmetic.hpp"
#include "ops/composite/primitive.hpp"
#include "ops/formulas.hpp"
#include "ops/shape_rules.hpp"
#include "transforms/lifted.hpp"

namespace kiln::detail::transforms {
namespace {

class Rules {
 public:
  explicit Rules(const BatchInputs& inputs) : in_(inputs), count_(inputs.count) {}

  AnyTensors operator()(const ops::Map& op) const {
    int rank = 0;
    for (std::size_t i = 0; i < in_.tensors.size(); ++i) rank = std::max(rank, sample_shape(i).rank());
    AnyTensors operands;
    for (std::size_t i = 0; i < in_.tensors.size(); ++i)
      operands.push_back(in_.is_mapped[i] ? with_rank(i, rank) : in_.tensors[i]);
    return run_all(op, std::move(operands));
  }

  /// `DrawPolicy` has spaced the samples' offsets evenly, so their numbers are one long run.
  AnyTensors operator()(const ops::Random& op) const {
    const std::int64_t elements = op.spec.shape.numel();
    const std::int64_t padded =
        round_up<std::int64_t>(elements * op.words_per_element(), 4) / op.words_per_element();
    const AnyTensor first = sum(slice(in_.tensors[1], 0, 0, 1, 1));
    const AnyTensor all =
        run(ops::Random{{{count_, padded}, op.spec.dtype}, op.distribution}, in_.tensors[0], first);
    return {reshape(slice(all, 1, 0, elements, 1), batched(op.spec.shape))};
  }

  AnyTensors operator()(const ops::Reduce& op) const {
    if (op.axes.empty()) return {reduce(op.kind, unsqueeze(in_.tensors[0], -1), -1, false)};
    ops::Reduce shifted{op.kind, {}};
    for (int axis = 0; axis < max_rank; ++axis) {
      if (op.axes.contains(axis)) shifted.axes.insert(axis + 1);
    }
    return run_all(shifted, in_.tensors);
  }

  AnyTensors operator()(const ops::Reshape& op) const { return {reshape(in_.tensors[0], batched(op.shape))}; }
  AnyTensors operator()(const ops::Expand& op) const {
    return {expand(with_rank(0, op.shape.rank()), batched(op.shape))};
  }

  AnyTensors operator()(const ops::Permute& op) const {
    Axes axes{0};
    for (const std::int64_t axis : op.axes) axes.push_back(axis + 1);
    return {permute(in_.tensors[0], axes)};
  }

  template <
      OneOf<ops::Slice, ops::Concat, ops::Scan, ops::Argsort, ops::Scatter, ops::ScatterAdd, ops::Softmax> Op>
  AnyTensors operator()(Op op) const {
    ++op.axis;
    return run_all(op, all_spread());
  }

  AnyTensors operator()(ops::SliceScatter op) const {
    ++op.slice.axis;
    return run_all(op, all_spread());
  }

  /// A table that all samples share is read with all their indices at once, so its gradient is one table.
  AnyTensors operator()(ops::Gather op) const {
    if (in_.is_mapped[0]) {
      ++op.axis;
      return run_all(op, all_spread());
    }
    op.distinct = op.is_own_inverse = false;
    return {unfolded(run(op, in_.tensors[0], folded(1, op.axis)), op.axis, sample_shape(1)[op.axis])};
  }

  AnyTensors operator()(const ops::Matmul& op) const {
    if (op.triangle != ops::Matmul::Triangle::none) return run_all(op, all_spread());
    const AnyTensor& a = in_.tensors[0];
    const AnyTensor& b = in_.tensors[1];
    if (!in_.is_mapped[0]) return {transposed(matmul(transposed(b), transposed(a)))};
    if (!in_.is_mapped[1]) return {matmul(a, b)};
    // Outer products and tiny ones fuse with their neighbours as element-wise ops.
    constexpr std::int64_t most_terms = 256;
    const std::int64_t depth = a.shape()[-1];
    if (depth == 1) return {a * b};
    const bool is_tiny = a.shape()[-2] * depth * b.shape()[-1] <= most_terms && a.rank() < max_rank;
    if (!is_tiny || !is_floating(a.dtype()) || is_half(a.dtype())) return {matmul(a, b)};
    return {sum(unsqueeze(a, -1) * unsqueeze(b, -3), -2)};
  }

  /// Samples that share the weights are one larger batch. Otherwise each is a group.
  template <OneOf<ops::Conv, ops::ConvDataGrad> Op>
  AnyTensors operator()(const Op& op) const {
    if (!in_.is_mapped[1]) return {unfolded(run(op, folded(0, 0), in_.tensors[1]), 0, sample_shape(0)[0])};
    const AnyTensor all = run(grouped(op), folded(0, 1), folded(1, 0));
    return {unfolded(all, 1, all.shape()[1] / std::max<std::int64_t>(count_, 1))};
  }

  AnyTensors operator()(const ops::ConvWeightGrad& op) const {
    return {unfolded(run(grouped(op), folded(0, 1), folded(1, 1)), 0, sample_shape(0)[1])};
  }

  AnyTensors operator()(const OneOf<ops::MaxPool, ops::MaxPoolGrad> auto& op) const {
    return as_one_batch(op);
  }

  /// Nothing is known of how a user's kernel uses its threads, so it is launched for each sample.
  AnyTensors operator()(const ops::Kernel& op) const {
    if (count_ == 0) fail("vmap: the kernel {} cannot run on an empty batch", op.program.name());
    std::vector<AnyTensors> outputs(op.outputs.size());
    for (std::int64_t sample = 0; sample < count_; ++sample) {
      AnyTensors operands = in_.tensors;
      for (std::size_t i = 0; i < operands.size(); ++i) {
        if (in_.is_mapped[i]) operands[i] = select(operands[i], 0, sample);
      }
      const AnyTensors results = run_all(op, std::move(operands));
      for (std::size_t i = 0; i < results.size(); ++i) outputs[i].push_back(results[i]);
    }
    AnyTensors stacked;
    for (AnyTensors& samples : outputs) stacked.push_back(stack(samples, 0));
    return stacked;
  }

  AnyTensors operator()(const ops::Composite& op) const {
    if (const auto* const softmax = std::get_if<ops::Softmax>(&op)) return (*this)(*softmax);
    if (std::holds_alternative<ops::Attention>(op)) return as_one_batch(op);
    return run_all(op, all_spread());
  }

  AnyTensors operator()(const OneOf<ops::Full, ops::Arange, Fused> auto& op) const {
    fail("vmap: {} has no inputs to map", ops::name(op));
  }

  /// For a primitive that `maps_columns`, where only the last input is mapped.
  AnyTensors as_columns(const ops::Op& op) const {
    AnyTensors operands = in_.tensors;
    const std::size_t last = operands.size() - 1;
    const int axis = sample_shape(last).rank() - 1;
    operands[last] = folded(last, axis);
    AnyTensors results = run_all(op, std::move(operands));
    results[0] = unfolded(results[0], axis, sample_shape(last)[axis]);
    return results;
  }

 private:
  Shape batched(const Shape& shape) const { return concat_shapes(count_, shape); }

  Shape sample_shape(std::size_t i) const {
    return in_.is_mapped[i] ? drop_axis(in_.tensors[i].shape(), 0) : in_.tensors[i].shape();
  }

  /// A mapped input whose samples have `rank` axes, so that they broadcast as one sample would.
  AnyTensor with_rank(std::size_t i, int rank) const {
    Shape shape = in_.tensors[i].shape();
    while (shape.rank() <= rank) shape = insert_axis(shape, 1, 1);
    return reshape(in_.tensors[i], shape);
  }

  AnyTensor spread(std::size_t i) const {
    return in_.is_mapped[i] ? in_.tensors[i] : expand(in_.tensors[i], batched(sample_shape(i)));
  }

  AnyTensors all_spread() const {
    AnyTensors all;
    for (std::size_t i = 0; i < in_.tensors.size(); ++i) all.push_back(spread(i));
    return all;
  }

  /// The samples one after another along their `axis`, and the inverse for samples of `size` there.
  AnyTensor folded(std::size_t i, int axis) const {
    return flatten(moved(spread(i), 0, axis), axis, axis + 1);
  }
  AnyTensor unfolded(AnyTensor x, int axis, std::int64_t size) const {
    return moved(unflatten(std::move(x), axis, {count_, size}), axis, 0);
  }

  /// For an op all of whose inputs and results have a batch as their first axis.
  AnyTensors as_one_batch(const ops::Op& op) const {
    const std::int64_t size = sample_shape(0)[0];
    AnyTensors operands;
    for (std::size_t i = 0; i < in_.tensors.size(); ++i)
      operands.push_back(flatten(expand(spread(i), batched(with_size(sample_shape(i), 0, size))), 0, 1));
    AnyTensors results = run_all(op, std::move(operands));
    for (AnyTensor& result : results) result = unfolded(std::move(result), 0, size);
    return results;
  }

  ops::Conv grouped(const ops::Conv& op) const {
    return {op.window, op.groups * std::max<std::int64_t>(count_, 1)};
  }
  template <OneOf<ops::ConvDataGrad, ops::ConvWeightGrad> Op>
  Op grouped(const Op& op) const {
    return {grouped(op.conv)};
  }

  const BatchInputs& in_;
  std::int64_t count_;
};

}  // namespace

bool has_batching_rule(const ops::Composite& op) {
  const auto* const attention = std::get_if<ops::Attention>(&op);
  return std::holds_alternative<ops::Softmax>(op) || (attention != nullptr && attention->dropout == 0);
}

BatchResults run_batched(const ops::Op& op, const BatchInputs& inputs) {
  const ops::Primitive* const primitive = primitive_in(op);
  const bool is_only_last = std::ranges::count(inputs.is_mapped, true) == 1 && inputs.is_mapped.back();
  if (primitive != nullptr && primitive->rules->maps_columns && is_only_last)
    return {Rules(inputs).as_columns(op), 1};
  AnyTensors results = std::visit(Rules(inputs), op);
  const std::size_t count = results.size();
  return {std::move(results), count};
}

}  // namespace kiln::detail::transforms
