#pragma once

#include <cstdint>
#include <kiln/kiln.hpp>

/// Maps images [N, 1, 28, 28] to the logits [N, 10] of their classes.
struct SmallCnn {
  std::int64_t width = 32;
  kiln::nn::Conv2d<> conv1{1, width, 3, {.padding = 1}};
  kiln::nn::Conv2d<> conv2{width, 2 * width, 3, {.stride = 2, .padding = 1}};
  kiln::nn::Linear<> hidden{2 * width * 7 * 7, 4 * width};
  kiln::nn::Linear<> out{4 * width, 10};
  KILN_MODULE(conv1, conv2, hidden, out);

  kiln::Tensor<> operator()(kiln::Tensor<> x) const {
    x = relu(conv1(x));
    x = max_pool2d(relu(conv2(x)), 2);
    return out(relu(hidden(x.flatten(1))));
  }
};
