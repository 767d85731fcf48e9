#include "ops/composite/resample.hpp"

#include <utility>

#include "ops/composite/primitive.hpp"
#include "ops/formulas.hpp"

namespace kiln::detail {
namespace {

extern const PrimitiveRules forward, transposed_map, of_weights;

int axis_of(const ops::Primitive& op, const Shape& shape) {
  return shape.rank() + static_cast<int>(op.parameters[0]);
}

AnyTensor apply(const PrimitiveRules& rules, const ops::Primitive& like, AnyTensors inputs) {
  return run_primitive({&rules, like.parameters}, std::move(inputs))[0];
}

/// The terms of all sums, as a tensor like x in which [taps, outputs] take the place of the axis.
class Terms {
 public:
  Terms(const ops::Primitive& op, const Shape& x, AnyTensor positions)
      : axis_(axis_of(op, x)), positions_(std::move(positions)) {
    shape_ = insert_axis(with_size(x, axis_, positions_.shape()[-1]), axis_, positions_.shape()[-2]);
  }

  int axis() const { return axis_; }
  const Shape& shape() const { return shape_; }

  /// A table, shaped to broadcast to the terms.
  AnyTensor spread(const AnyTensor& table) const {
    Shape shape = shape_;
    for (int i = table.rank() - 2; i < shape.rank(); ++i) {
      if (i != axis_ && i != axis_ + 1) shape[i] = 1;
    }
    return reshape(table, shape);
  }

  AnyTensor index() const {
    return expand(flatten(spread(maximum(positions_, 0)), axis_, axis_ + 1),
                  with_size(drop_axis(shape_, axis_), axis_, shape_[axis_] * shape_[axis_ + 1]));
  }

  AnyTensor read(const AnyTensor& x) const {
    return reshape(run(ops::Gather{axis_, "resample"}, x, index()), shape_);
  }
  AnyTensor if_present(const AnyTensor& terms) const { return where(spread(positions_ >= 0), terms, 0); }

 private:
  int axis_;
  AnyTensor positions_;
  Shape shape_;
};

AnyTensors define_forward(const ops::Primitive& op, AnyTensors& inputs) {
  const Terms terms(op, inputs[0].shape(), inputs[1]);
  return {sum(terms.if_present(terms.read(inputs[0]) * terms.spread(inputs[2])), terms.axis())};
}

AnyTensors define_transposed(const ops::Primitive& op, AnyTensors& inputs) {
  const Terms terms(op, inputs[0].shape(), inputs[1]);
  const int axis = terms.axis();
  const AnyTensor shares = terms.if_present(unsqueeze(inputs[0], axis) * terms.spread(inputs[2]));
  return {run(ops::ScatterAdd{axis, "resample"},
              full_like(shares, 0, with_size(inputs[0].shape(), axis, op.parameters[1])), terms.index(),
              flatten(shares, axis, axis + 1))};
}

AnyTensors define_of_weights(const ops::Primitive& op, AnyTensors& inputs) {
  const Terms terms(op, inputs[2].shape(), inputs[1]);
  const AnyTensor products = terms.if_present(unsqueeze(inputs[0], terms.axis()) * terms.read(inputs[2]));
  return {reshape(sum_to(products, terms.spread(inputs[1]).shape()), inputs[1].shape())};
}

/// Each of the three is bilinear in its first and its last input, and the other two are its gradients.
template <const PrimitiveRules& Own>
AnyTensors gradients(const ops::Primitive& op, const PrimitiveGradient& given) {
  const AnyTensor& g = given.gradients[0];
  const std::span<const AnyTensor> in = given.inputs;
  AnyTensors found(3);
  if (given.is_wanted[0]) {
    found[0] = &Own == &of_weights
                   ? apply(forward, op, {in[2], in[1], g})
                   : apply(&Own == &forward ? transposed_map : forward, op, {g, in[1], in[2]});
  }
  if (given.is_wanted[2]) {
    found[2] = &Own == &forward
                   ? apply(of_weights, op, {g, in[1], in[0]})
                   : apply(&Own == &of_weights ? transposed_map : of_weights, op, {in[0], in[1], g});
  }
  return found;
}

template <const PrimitiveRules& Own>
constexpr PrimitiveRules rules(std::string_view name, KnownPrimitive known,
                               decltype(PrimitiveRules::compute) compute,
                               decltype(PrimitiveRules::results) results) noexcept {
  return {.name = name,
          .results = results,
          .compute = compute,
          .gradients = gradients<Own>,
          .known = known,
          .fuses = true,
          .reads = [](std::size_t input) { return input == 0 ? 0b110U : 0b011U; }};
}

TensorSpec resized(const ops::Primitive& op, const TensorSpec& spec, std::int64_t size) {
  return {with_size(spec.shape, axis_of(op, spec.shape), size), spec.dtype};
}

// NOLINTBEGIN(bugprone-throwing-static-initialization): the compiler initializes them.
constinit const PrimitiveRules forward = rules<forward>(
    "resample", KnownPrimitive::resample, define_forward, [](const ops::Primitive& op, Specs inputs) {
      return ResultSpecs{resized(op, *inputs[0], inputs[1]->shape[-1])};
    });

constinit const PrimitiveRules transposed_map =
    rules<transposed_map>("resample_grad", KnownPrimitive::resample_grad, define_transposed,
                          [](const ops::Primitive& op, Specs inputs) {
                            return ResultSpecs{resized(op, *inputs[0], op.parameters[1])};
                          });

constinit const PrimitiveRules of_weights =
    rules<of_weights>("resample_weight_grad", KnownPrimitive::resample_weight_grad, define_of_weights,
                      [](const ops::Primitive& /*op*/, Specs inputs) {
                        return ResultSpecs{{inputs[1]->shape, inputs[0]->dtype}};
                      });
// NOLINTEND(bugprone-throwing-static-initialization)

}  // namespace

AnyTensor resample(AnyTensor x, int axis, AnyTensor positions, AnyTensor weights) {
  const ops::Primitive op{&forward, {axis - x.rank(), x.shape()[axis]}};
  return run_primitive(op, {std::move(x), std::move(positions), std::move(weights)})[0];
}

}  // namespace kiln::detail
