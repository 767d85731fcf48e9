#pragma once

#include <kiln/kiln.hpp>

/// Maps images [N, 1, 28, 28] to the logits [N, 10] of their classes.
struct SmallCnn {
  kiln::nn::Conv2d<> conv1{1, 32, 3, {.padding = 1}};
  kiln::nn::Conv2d<> conv2{32, 64, 3, {.stride = 2, .padding = 1}};
  kiln::nn::Linear<> hidden{64 * 7 * 7, 128};
  kiln::nn::Linear<> out{128, 10};
  KILN_MODULE(conv1, conv2, hidden, out);

  kiln::Tensor<> operator()(kiln::Tensor<> x) const {
    x = relu(conv1(x));
    x = max_pool2d(relu(conv2(x)), 2);
    return out(relu(hidden(x.flatten(1))));
  }
};
