// Forward mode: each tensor carries its tangent.
#include <algorithm>
#include <utility>
#include <vector>

#include "autodiff/rules/families.hpp"
#include "kiln/autodiff/custom_gradient.hpp"
#include "ops/formulas.hpp"
#include "ops/shape_rules.hpp"
#include "transforms/lifted.hpp"

namespace kiln::detail::transforms {
namespace {

/// An op's inputs and results, and the inputs' tangents, which are undefined where they are zero.
struct Point {
  const AnyTensors& inputs;
  const AnyTensors& results;
  const AnyTensors& tangents;
};

void add_to(AnyTensor& total, AnyTensor term) {
  total = total.defined() ? std::move(total) + std::move(term) : std::move(term);
}

AnyTensor tangent_of_map(const ops::Map& op, const Point& at) {
  SmallVector<TensorSpec, 3> specs;
  for (const AnyTensor& input : at.inputs) specs.push_back(input.spec());
  AnyTensor total;
  for (std::size_t i = 0; i < at.inputs.size(); ++i) {
    if (!at.tangents[i].defined()) continue;
    const AnyTensor tangent = cast(at.tangents[i], op.dtype);
    const Operand term =
        autodiff::elementwise_gradient(op, {tangent, at.inputs, at.results, specs, {}, false}, i);
    if (!term.scalar) add_to(total, cast(term.tensor, op.dtype));
  }
  return total.defined() ? expand(std::move(total), at.results[0].shape()) : total;
}

AnyTensor tangent_of_linear(const ops::Op& op, const Point& at) {
  AnyTensors operands;
  for (std::size_t i = 0; i < at.inputs.size(); ++i) {
    const AnyTensor& input = at.inputs[i];
    operands.push_back(at.tangents[i].defined()     ? at.tangents[i]
                       : is_floating(input.dtype()) ? full_like(input, 0)
                                                    : input);
  }
  return run_all(op, std::move(operands))[0];
}

AnyTensor tangent_of_product(const ops::Op& op, const Point& at) {
  AnyTensor total;
  if (at.tangents[0].defined()) add_to(total, run(op, at.tangents[0], at.inputs[1]));
  if (at.tangents[1].defined()) add_to(total, run(op, at.inputs[0], at.tangents[1]));
  return total;
}

/// A pullback is linear, and its own pullback is the tangent rule. So any op with a gradient has one.
AnyTensors by_transposition(const std::function<AnyTensors(const AnyTensors&)>& pullback, const Point& at) {
  AnyTensors zeros;
  std::vector<bool> is_real;
  for (const AnyTensor& result : at.results) {
    is_real.push_back(is_floating(result.dtype()));
    zeros.push_back(is_real.back() ? full_like(result, 0) : AnyTensor());
  }
  const auto wanted_gradients = [&](const AnyTensors& given) {
    AnyTensors gradients = pullback(given);
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      if (!gradients[i].defined()) gradients[i] = full_like(at.inputs[i], 0);
    }
    return gradients;
  };
  return linearize("jvp", wanted_gradients, zeros, is_real).pullback(at.tangents);
}

AnyTensors tangents_of(const ops::Op& op, const Point& at) {
  if (const auto* const map = std::get_if<ops::Map>(&op)) return {tangent_of_map(*map, at)};
  const ops::Primitive* const primitive = primitive_in(op);
  if (is_linear(op) || (primitive != nullptr && primitive->rules->is_linear))
    return {tangent_of_linear(op, at)};
  if (is_bilinear(op)) return {tangent_of_product(op, at)};
  SmallVector<bool, 8> is_wanted;
  for (const AnyTensor& tangent : at.tangents) is_wanted.push_back(tangent.defined());
  return by_transposition(OpPullback(op, at.inputs, at.results, std::move(is_wanted)), at);
}

class Dual final : public Lifted {
 public:
  Dual(const AnyTensors& parts, const std::shared_ptr<Run>& run) : Lifted(parts[0].spec(), parts, run) {}

  static AnyTensor make(const AnyTensor& primal, const AnyTensor& tangent, const std::shared_ptr<Run>& run) {
    return tangent.defined() ? as_tensor(Ref<Dual>::make(AnyTensors{primal, tangent}, run)) : primal;
  }

  static AnyTensors tangents_in(std::span<const AnyTensor> tensors, Level level) {
    AnyTensors tangents;
    for (const AnyTensor& tensor : tensors) {
      const auto* const own = in<Dual>(tensor, level);
      tangents.push_back(own != nullptr ? own->parts()[1] : AnyTensor());
    }
    return tangents;
  }

  bool has_derivative() const override { return true; }

  AnyTensor with_gradient_rule(const AnyTensor& value, const AnyTensors& inputs,
                               const GradientRule& rule) const override {
    const AnyTensors primals = lowered(inputs, level());
    AnyTensor below = autodiff::custom_gradient(lowered(value, level()), primals, rule);
    if (!carries_derivative()) return below;
    SmallVector<TensorSpec, 2> specs;
    for (const AnyTensor& input : inputs) specs.push_back(input.spec());
    // The rule may read tensors of this run, whose tangents are no part of a first derivative.
    const ScopedValue closed(own_run()->is_open, false);
    const auto pullback = [&](const AnyTensors& gradients) { return conforming(rule(gradients[0]), specs); };
    return make(below, by_transposition(pullback, {primals, {below}, tangents_in(inputs, level())})[0],
                own_run());
  }

 private:
  std::string_view limits() const override {
    return "is inside jvp or jacfwd, where nested transforms take the place of require_grad and backward";
  }
  Ref<Encoded> with_parts(const AnyTensors& parts) const override {
    return Ref<Dual>::make(parts, own_run());
  }

  AnyTensors apply(const ops::Op& op, std::span<const AnyTensor> inputs) const override {
    const AnyTensors primals = lowered(inputs, level());
    AnyTensors results = run_all(op, primals);
    if (std::ranges::none_of(results, is_floating, &AnyTensor::dtype)) return results;
    const AnyTensors tangents = tangents_of(op, {primals, results, tangents_in(inputs, level())});
    for (std::size_t i = 0; i < tangents.size(); ++i) results[i] = make(results[i], tangents[i], own_run());
    return results;
  }
};

}  // namespace

Derived push_forward(const Function& function, const AnyTensors& primals, const AnyTensors& tangents) {
  const auto run = std::make_shared<Run>();
  AnyTensors lifted;
  for (std::size_t i = 0; i < primals.size(); ++i) lifted.push_back(Dual::make(primals[i], tangents[i], run));
  const RunScope scope(*run, /*differentiates=*/true);
  const AnyTensors outputs = function(std::move(lifted));
  Derived derived{Lifted::lowered(outputs, run->level), Dual::tangents_in(outputs, run->level)};
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!derived.derivatives[i].defined()) derived.derivatives[i] = full_like(outputs[i], 0);
  }
  return derived;
}

}  // namespace kiln::detail::transforms
