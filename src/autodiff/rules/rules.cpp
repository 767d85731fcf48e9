#include "autodiff/rules/rules.hpp"

#include <concepts>
#include <utility>

#include "autodiff/rules/families.hpp"
#include "core/fail.hpp"
#include "core/overloaded.hpp"
#include "core/shape_math.hpp"
#include "ops/along_axis.hpp"
#include "ops/operators.hpp"

// Each op has a `gradient`, and a `saves` if that reads any tensor. `backward` has a faster way than the rule
// for an op that is a `Placement`.
namespace kiln::detail::autodiff {
namespace {

using Context = RuleContext;

AnyTensor zeros(const Context& c, std::size_t input) {
  return full(c.gradient.executor(), c.input_specs[input], 0);
}

AnyTensor gradient(const ops::Reshape& /*op*/, const Context& c, std::size_t /*input*/) {
  return reshape(c.gradient, c.input_specs[0].shape);
}

AnyTensor gradient(const ops::Permute& op, const Context& c, std::size_t /*input*/) {
  return permute(c.gradient, inverse_permutation(op.axes));
}

AnyTensor gradient(const ops::Expand& /*op*/, const Context& c, std::size_t /*input*/) {
  return sum_to(c.gradient, c.input_specs[0].shape);
}

AnyTensor gradient(const ops::Slice& op, const Context& c, std::size_t /*input*/) {
  return run(ops::SliceScatter{op}, zeros(c, 0), c.gradient);
}

AnyTensor gradient(const ops::SliceScatter& op, const Context& c, std::size_t input) {
  return input == 0 ? run(op, c.gradient, zeros(c, 1)) : run(op.slice, c.gradient);
}

AnyTensor gradient(const ops::Concat& op, const Context& c, std::size_t input) {
  std::int64_t start = 0;
  for (const TensorSpec& before : c.input_specs.first(input)) start += before.shape[op.axis];
  return run(ops::Slice{op.axis, start, c.input_specs[input].shape[op.axis], 1}, c.gradient);
}

Saves saves(const ops::Gather& /*op*/, std::size_t /*input*/) { return {.inputs = bit(1)}; }
AnyTensor gradient(const ops::Gather& op, const Context& c, std::size_t /*input*/) {
  if (op.is_own_inverse) return run(op, c.gradient, c.inputs[1]);
  if (!op.distinct) return accumulate({op.axis, op.caller}, zeros(c, 0), c.inputs[1], c.gradient);
  return run(ops::Scatter{op.axis, op.caller, true}, zeros(c, 0), c.inputs[1], c.gradient);
}

Saves saves(const ops::ScatterAdd& /*op*/, std::size_t input) { return {.inputs = input == 0 ? 0 : bit(1)}; }
AnyTensor gradient(const ops::ScatterAdd& op, const Context& c, std::size_t input) {
  return input == 0 ? c.gradient : run(ops::Gather{op.axis, op.caller}, c.gradient, c.inputs[1]);
}

/// For each element of the source, whether it is the last write to its position in the result.
AnyTensor stays(const ops::Scatter& op, const AnyTensor& index, const Shape& target) {
  const AnyTensor order = expand(positions_along(index, op.axis), index.shape());
  AnyTensor last = run(op, full(index.executor(), {target, DType::i64}, 0), index, order);
  return equal(run(ops::Gather{op.axis, op.caller}, std::move(last), index), order);
}

Saves saves(const ops::Scatter& /*op*/, std::size_t /*input*/) { return {.inputs = bit(1)}; }
AnyTensor gradient(const ops::Scatter& op, const Context& c, std::size_t input) {
  const AnyTensor& index = c.inputs[1];
  if (input == 0) return run(op, c.gradient, index, zeros(c, 2));
  AnyTensor passed = run(ops::Gather{op.axis, op.caller, op.distinct}, c.gradient, index);
  return op.distinct ? passed : where(stays(op, index, c.gradient.shape()), std::move(passed), 0.0);
}

Saves saves(const ops::Matmul& /*op*/, std::size_t input) { return {.inputs = bit(1 - input)}; }

AnyTensor gradient(const ops::Matmul& /*op*/, const Context& c, std::size_t input) {
  const auto flip = [](AnyTensor x) { return transpose(std::move(x), -2, -1); };
  AnyTensor left = input == 0 ? c.gradient : flip(c.inputs[0]);
  AnyTensor right = input == 0 ? flip(c.inputs[1]) : c.gradient;
  // The gradient of a transposed weight is computed transposed, so that it ends up laid out like the weight.
  if (!c.input_edges.empty() && c.input_edges[input].node->is_transpose())
    return flip(run(ops::Matmul{}, flip(std::move(right)), flip(std::move(left))));
  return run(ops::Matmul{}, std::move(left), std::move(right));
}

}  // namespace

template <class T>
concept HasRule = requires(const T& op, const Context& c) { gradient(op, c, 0); };

void refuse(const ops::Op& op) { fail("{}: the op has no gradient", ops::name(op)); }

bool has_joint_rule(const ops::Op& op) {
  return std::holds_alternative<ops::Kernel>(op) || primitive_in(op) != nullptr;
}

AnyTensors joint_gradients(const ops::Op& op, const PrimitiveGradient& given) {
  const ops::Primitive* const primitive = primitive_in(op);
  if (primitive == nullptr) return kernel_gradients(std::get<ops::Kernel>(op), given);
  if (primitive->rules->gradients == nullptr) refuse(op);
  AnyTensors gradients = primitive->rules->gradients(*primitive, given);
  gradients.resize(given.is_wanted.size());
  return gradients;
}

Saves saves_for(const ops::Op& op, std::size_t input) {
  const auto* const product = std::get_if<ops::Matmul>(&op);
  if (product != nullptr && (product->activation != ops::Matmul::Activation::none || input > 1)) refuse(op);
  return std::visit(
      [&]<class T>(const T& known) -> Saves {
        if constexpr (!HasRule<T>) refuse(op);
        if constexpr (requires { saves(known, input); }) return saves(known, input);
        return {};
      },
      op);
}

AnyTensor gradient_of(const ops::Op& op, const RuleContext& context, std::size_t input) {
  return std::visit(
      [&]<class T>(const T& known) -> AnyTensor {
        if constexpr (HasRule<T>) return gradient(known, context, input);
        refuse(op);
      },
      op);
}

}  // namespace kiln::detail::autodiff
