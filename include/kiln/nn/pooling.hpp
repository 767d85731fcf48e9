#pragma once

#include <utility>

#include "kiln/functional/images.hpp"
#include "kiln/nn/module.hpp"
#include "kiln/tensor/images.hpp"
#include "kiln/tensor/windows.hpp"

namespace kiln::nn {

template <int Rank, class B = Default>
class MaxPool {
 public:
  KILN_MODULE();

  MaxPool(const Sizes& kernel_size, const MaxPoolOptions& options = {})
      : kernel_size_(kernel_size), options_(options) {}

  Tensor<B> operator()(Tensor<B> x) const {
    return detail::typed<B>(detail::max_pool(Rank, detail::erase(std::move(x)), kernel_size_, options_));
  }

 private:
  static_assert(Rank >= 1 && Rank <= 3, "pooling has 1 to 3 spatial axes");

  Sizes kernel_size_;
  MaxPoolOptions options_;
};

template <class B = Default>
using MaxPool1d = MaxPool<1, B>;
template <class B = Default>
using MaxPool2d = MaxPool<2, B>;
template <class B = Default>
using MaxPool3d = MaxPool<3, B>;

template <int Rank, class B = Default>
class AvgPool {
 public:
  KILN_MODULE();

  AvgPool(const Sizes& kernel_size, const AvgPoolOptions& options = {})
      : kernel_size_(kernel_size), options_(options) {}

  Tensor<B> operator()(Tensor<B> x) const {
    return detail::typed<B>(detail::avg_pool(Rank, detail::erase(std::move(x)), kernel_size_, options_));
  }

 private:
  static_assert(Rank >= 1 && Rank <= 3, "pooling has 1 to 3 spatial axes");

  Sizes kernel_size_;
  AvgPoolOptions options_;
};

template <class B = Default>
using AvgPool1d = AvgPool<1, B>;
template <class B = Default>
using AvgPool2d = AvgPool<2, B>;
template <class B = Default>
using AvgPool3d = AvgPool<3, B>;

template <int Rank, class B = Default>
class AdaptiveAvgPool {
 public:
  KILN_MODULE();

  AdaptiveAvgPool(const Sizes& output_size) : output_size_(output_size) {}

  Tensor<B> operator()(Tensor<B> x) const {
    return detail::TensorAccess::wrap<B>(
        detail::adaptive_avg_pool(Rank, detail::erase(std::move(x)), output_size_));
  }

 private:
  static_assert(Rank >= 1 && Rank <= 3, "pooling has 1 to 3 spatial axes");

  Sizes output_size_;
};

template <class B = Default>
using AdaptiveAvgPool1d = AdaptiveAvgPool<1, B>;
template <class B = Default>
using AdaptiveAvgPool2d = AdaptiveAvgPool<2, B>;
template <class B = Default>
using AdaptiveAvgPool3d = AdaptiveAvgPool<3, B>;

template <int Rank, class B = Default>
class AdaptiveMaxPool {
 public:
  KILN_MODULE();

  AdaptiveMaxPool(const Sizes& output_size) : output_size_(output_size) {}

  Tensor<B> operator()(const Tensor<B>& x) const {
    return detail::forward<B>(detail::adaptive_max_pool, Rank, x, output_size_);
  }

 private:
  static_assert(Rank >= 1 && Rank <= 3, "pooling has 1 to 3 spatial axes");

  Sizes output_size_;
};

template <class B = Default>
using AdaptiveMaxPool1d = AdaptiveMaxPool<1, B>;
template <class B = Default>
using AdaptiveMaxPool2d = AdaptiveMaxPool<2, B>;
template <class B = Default>
using AdaptiveMaxPool3d = AdaptiveMaxPool<3, B>;

/// `interpolate` as a layer.
template <class B = Default>
class Upsample {
 public:
  KILN_MODULE();

  Upsample(InterpolateOptions options) : options_(std::move(options)) {}

  Tensor<B> operator()(Tensor<B> x) const { return interpolate(std::move(x), options_); }

 private:
  InterpolateOptions options_;
};

}  // namespace kiln::nn
