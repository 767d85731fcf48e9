// Solves the damped oscillator u'' + 2 d u' + w^2 u = 0, u(0) = 1, u'(0) = 0, with a network. The loss is the
// equation's own residual, so each step differentiates the network twice by its input, and that by its
// weights.
#include <cmath>
#include <iostream>
#include <kiln/kiln.hpp>

namespace {

using namespace kiln;

constexpr double damping = 0.5;
constexpr double frequency = 3;
constexpr double duration = 2;

struct Solution {
  nn::Linear<> first{1, 24}, second{24, 24}, last{24, 1};
  KILN_MODULE(first, second, last);

  /// For times [N, 1]. The form meets both initial conditions, whatever the network gives.
  Tensor<> operator()(const Tensor<>& t) const { return 1 + square(t) * last(tanh(second(tanh(first(t))))); }
};

/// Each row of `u` depends on its own time alone, so the gradient of their sum holds every derivative.
Tensor<> derivative(const Tensor<>& u, const Tensor<>& t) {
  return sum(u).backward({.create_graph = true, .inputs = {t}})[t];
}

Tensor<> exact(const Tensor<>& t) {
  const double w = std::sqrt(frequency * frequency - damping * damping);
  return exp(-damping * t) * (cos(w * t) + damping / w * sin(w * t));
}

Tensor<> times(int count) { return (arange(count) * (duration / (count - 1))).unsqueeze(1); }

double solve() {
  const Solution model;
  optim::AdamW optimizer(nn::parameters(model), {.lr = 1e-2, .weight_decay = 0});
  const Tensor<> t = times(48).require_grad();
  constexpr int steps = 1500;
  for (int step = 0; step < steps; ++step) {
    const Tensor<> u = model(t);
    const Tensor<> velocity = derivative(u, t);
    const Tensor<> acceleration = derivative(velocity, t);
    const Tensor<> loss = mean(square(acceleration + 2 * damping * velocity + frequency * frequency * u));
    optimizer.set_lr(1e-2 * (steps - step) / steps);
    optimizer.step(loss.backward({.inputs = nn::parameters(model)}));
    if (step % 300 == 0) std::cout << "step " << step << ": residual " << loss.item<double>() << '\n';
  }
  const NoGrad no_grad;
  return amax(abs(model(times(201)) - exact(times(201)))).item<double>();
}

}  // namespace

int main() {
  try {
    const double error = solve();
    std::cout << "largest error against the exact solution: " << error << '\n';
    return error < 5e-3 ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
