#pragma once

#include <cstdint>
#include <utility>

#include "kiln/nn/module.hpp"
#include "kiln/tensor/activations.hpp"
#include "kiln/tensor/dropout.hpp"
#include "kiln/tensor/math.hpp"

// Layers without parameters, mostly for a `Sequential`, which takes any other function as a lambda.
namespace kiln::nn {

/// Applies `dropout` in training mode, and returns its input in evaluation.
template <class B = Default>
struct Dropout {
  double p = 0.5;
  Mode mode = {};
  KILN_MODULE(mode);

  Tensor<B> operator()(Tensor<B> x) const { return dropout(std::move(x), p, mode.is_training()); }
};

struct Relu {
  KILN_MODULE();

  template <class B>
  Tensor<B> operator()(Tensor<B> x) const {
    return relu(std::move(x));
  }
};

/// `gelu` without the tanh approximation.
struct Gelu {
  KILN_MODULE();

  template <class B>
  Tensor<B> operator()(Tensor<B> x) const {
    return gelu(std::move(x));
  }
};

struct Silu {
  KILN_MODULE();

  template <class B>
  Tensor<B> operator()(Tensor<B> x) const {
    return silu(std::move(x));
  }
};

struct Sigmoid {
  KILN_MODULE();

  template <class B>
  Tensor<B> operator()(Tensor<B> x) const {
    return sigmoid(std::move(x));
  }
};

struct Tanh {
  KILN_MODULE();

  template <class B>
  Tensor<B> operator()(Tensor<B> x) const {
    return tanh(std::move(x));
  }
};

/// `flatten` as a layer. By default it keeps the batch axis.
struct Flatten {
  std::int64_t start_dim = 1;
  std::int64_t end_dim = -1;
  KILN_MODULE();

  template <class B>
  Tensor<B> operator()(const Tensor<B>& x) const {
    return x.flatten(start_dim, end_dim);
  }
};

}  // namespace kiln::nn
