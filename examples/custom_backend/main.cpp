// Fits a linear map on the toy backend: named at compile time, then chosen by name at run time.
#include <iostream>
#include <kiln/dispatch/register.hpp>
#include <kiln/kiln.hpp>

#include "toy.hpp"

using namespace kiln;

template <class B>
bool learns() {
  const Tensor<B> x = randn<B>({64, 3});
  const Tensor<B> y = matmul(x, tensor<B>({{2.0}, {-1.0}, {0.5}})) + 3;
  nn::Linear<B> model(3, 1);
  optim::Sgd<B> optimizer(nn::parameters(model), {.lr = 0.2});
  const auto step = [&](const Tensor<B>& inputs, const Tensor<B>& targets) {
    const Tensor<B> error = model(inputs) - targets;
    Tensor<B> loss = mean(error * error);
    optimizer.step(loss.backward());
    return loss;
  };
  float loss = 0;
  for (int i = 0; i < 100; ++i) loss = step(x, y).template item<float>();
  std::cout << B::name(x.device()) << ": loss " << loss << '\n';
  return loss < 1e-6F;
}

int main() try {
  register_backend<toy::Toy>("toy");
  set_default_device(Device("toy"));
  return learns<Autodiff<Fusion<toy::Toy>>>() && learns<Default>() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
