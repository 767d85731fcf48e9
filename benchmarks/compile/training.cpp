// A whole training program, whose compile time is held against that of libtorch/hello.cpp.

#include <iostream>
#include <kiln/kiln.hpp>

namespace {

struct Net {
  kiln::nn::Conv2d<> features{3, 16, 3};
  kiln::nn::Linear<> head{16 * 7 * 7, 4};
  KILN_MODULE(features, head);

  kiln::Tensor<> operator()(const kiln::Tensor<>& x) const {
    return head(max_pool2d(relu(features(x)), 2).flatten(1));
  }
};

}  // namespace

int main() try {
  Net net;
  kiln::optim::AdamW optimizer(kiln::nn::parameters(net));
  const kiln::Tensor<> images = kiln::randn({4, 3, 16, 16});
  const kiln::Tensor<> labels = kiln::arange(4);
  for (int step = 0; step < 20; ++step) optimizer.step(cross_entropy(net(images), labels).backward());
  std::cout << argmax(net(images), 1) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
