#include "kiln/optim/clipping.hpp"

#include <cmath>
#include <unordered_set>

#include "kiln/ops/elementwise.hpp"
#include "ops/operators.hpp"
#include "optim/update.hpp"

namespace kiln::detail {
namespace {

/// Calls `visit(parameter, gradient)` once for each distinct parameter that has a gradient.
void for_each_gradient(const Gradients& gradients, const std::vector<AnyCell>& parameters,
                       const auto& visit) {
  std::unordered_set<const void*> seen;
  for (const AnyCell& cell : parameters) {
    const AnyTensor parameter = cell.value();
    const AnyTensor gradient = GradientsAccess::find(gradients, parameter);
    if (gradient.defined() && gradient.shape().numel() > 0 && seen.insert(cell.identity()).second)
      visit(parameter, gradient);
  }
}

}  // namespace

AnyTensor clip_grad_norm(Gradients& gradients, const std::vector<AnyCell>& parameters, double max_norm,
                         double p) {
  if (parameters.empty()) fail("clip_grad_norm: the list of parameters is empty");
  if (!(max_norm >= 0 && p > 0))
    fail("clip_grad_norm: expected a max_norm of at least 0 and a positive norm_type, got {} and {}",
         max_norm, p);
  const NoGrad no_grad;
  Executor& home = parameters[0].value().executor();
  AnyTensor total = full(home, {}, 0);
  for_each_gradient(gradients, parameters, [&](const AnyTensor& /*parameter*/, const AnyTensor& gradient) {
    const AnyTensor sizes = map(Fn::abs, widen(gradient));
    total = std::isinf(p)
                ? map(Fn::maximum, total, transfer(reduce(ops::Reduce::Kind::max, sizes, {}, false), home))
                : total + transfer(sum(p == 2 ? square(sizes) : pow(sizes, p)), home);
  });
  if (!std::isinf(p)) total = p == 2 ? sqrt(total) : pow(total, 1 / p);

  const AnyTensor factor = map(Fn::minimum, max_norm / (total + 1e-6), 1);
  for_each_gradient(gradients, parameters, [&](const AnyTensor& parameter, const AnyTensor& gradient) {
    GradientsAccess::assign(gradients, parameter,
                            cast(widen(gradient) * transfer(factor, gradient.executor()), gradient.dtype()));
  });
  return total;
}

void clip_grad_value(Gradients& gradients, const std::vector<AnyCell>& parameters, double limit) {
  require_non_negative("clip_grad_value", "clip_value", limit);
  const NoGrad no_grad;
  for_each_gradient(gradients, parameters, [&](const AnyTensor& parameter, const AnyTensor& gradient) {
    GradientsAccess::assign(gradients, parameter, clamp(gradient, -limit, limit));
  });
}

}  // namespace kiln::detail
