#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "kiln/functional/images.hpp"
#include "kiln/nn/init.hpp"
#include "kiln/nn/module.hpp"
#include "kiln/tensor/norms.hpp"

// Normalization layers. Their weights start as ones, and their biases as zeros.
namespace kiln {
namespace detail {

template <class B>
std::optional<nn::Parameter<B>> norm_parameter(bool is_wanted, const Shape& shape, double value,
                                               const auto& options) {
  return make_parameter_if<B>(is_wanted,
                              [&] { return Maker::of<B>("a norm", options).constant(shape, value); });
}

void check_channels(std::string_view layer, int rank, const Shape& input, std::int64_t channels);
std::int64_t checked_groups(std::int64_t groups, std::int64_t channels);
void count_batch(const AnyCell& counter);

/// The state of a norm that has parameters and running statistics for each channel.
template <class B>
class ChannelNorm {
 public:
  std::optional<nn::Parameter<B>> weight, bias;
  std::optional<nn::Buffer<B>> running_mean, running_var, num_batches_tracked;
  nn::Mode mode;
  KILN_MODULE(weight, bias, running_mean, running_var, num_batches_tracked, mode);

 protected:
  ChannelNorm(std::int64_t channels, const auto& options)
      : weight(norm_parameter<B>(options.affine, channels, 1, options)),
        bias(norm_parameter<B>(options.affine, channels, 0, options)),
        channels_(channels),
        momentum_(options.momentum),
        eps_(options.eps) {
    if (!options.track_running_stats) return;
    running_mean.emplace(zeros<B>({channels}, {options.dtype, options.device}));
    running_var.emplace(ones<B>({channels}, {options.dtype, options.device}));
    num_batches_tracked.emplace(zeros<B>({}, {DType::i64, options.device}));
  }

  static RunningStatistic<B> statistic(const std::optional<nn::Buffer<B>>& buffer) {
    return buffer ? RunningStatistic<B>(*buffer) : RunningStatistic<B>();
  }

  std::int64_t channels_;
  double momentum_;
  double eps_;
};

}  // namespace detail

namespace nn {

template <class B = Default>
struct BatchNormOptions {
  double eps = 1e-5;
  double momentum = 0.1;
  bool affine = true;
  /// If false, evaluation uses the batch's statistics too.
  bool track_running_stats = true;
  std::optional<typename B::Device> device = {};
  DType dtype = DType::f32;
};

/// `batch_norm` of [N, C, spatial...] with `Rank` spatial axes. `BatchNorm1d` also takes [N, C].
template <int Rank, class B = Default>
class BatchNorm : public detail::ChannelNorm<B> {
 public:
  BatchNorm(std::int64_t num_features, const BatchNormOptions<B>& options = {})
      : detail::ChannelNorm<B>(num_features, options) {}

  Tensor<B> operator()(Tensor<B> x) const {
    detail::check_channels("BatchNorm", Rank, x.shape(), this->channels_);
    const bool is_training = this->mode.is_training();
    Tensor<B> y =
        batch_norm(std::move(x), this->statistic(this->running_mean), this->statistic(this->running_var),
                   detail::value_or_undefined(this->weight), detail::value_or_undefined(this->bias),
                   {is_training || !this->running_mean, this->momentum_, this->eps_});
    if (is_training && this->num_batches_tracked)
      detail::count_batch(detail::cell_of(*this->num_batches_tracked));
    return y;
  }
};

template <class B = Default>
using BatchNorm1d = BatchNorm<1, B>;
template <class B = Default>
using BatchNorm2d = BatchNorm<2, B>;
template <class B = Default>
using BatchNorm3d = BatchNorm<3, B>;

template <class B = Default>
struct LayerNormOptions {
  double eps = 1e-5;
  bool elementwise_affine = true;
  bool bias = true;
  std::optional<typename B::Device> device = {};
  DType dtype = DType::f32;
};

/// `layer_norm` over the last axes, whose sizes are `normalized_shape`.
template <class B = Default>
class LayerNorm {
 public:
  std::optional<Parameter<B>> weight, bias;
  KILN_MODULE(weight, bias);

  /// This overload keeps `LayerNorm({768})` from being ambiguous.
  LayerNorm(const std::int64_t (&size)[1], const LayerNormOptions<B>& options = {})
      : LayerNorm(Shape(size[0]), options) {}
  LayerNorm(const Shape& normalized_shape, const LayerNormOptions<B>& options = {})
      : weight(detail::norm_parameter<B>(options.elementwise_affine, normalized_shape, 1, options)),
        bias(detail::norm_parameter<B>(options.elementwise_affine && options.bias, normalized_shape, 0,
                                       options)),
        shape_(normalized_shape),
        eps_(options.eps) {}

  Tensor<B> operator()(Tensor<B> x) const {
    return layer_norm(std::move(x), shape_, detail::value_or_undefined(weight),
                      detail::value_or_undefined(bias), {eps_});
  }

 private:
  Shape shape_;
  double eps_;
};

template <class B = Default>
struct RmsNormOptions {
  /// By default the machine epsilon of f32, or of f64 for an f64 input.
  std::optional<double> eps = {};
  bool elementwise_affine = true;
  std::optional<typename B::Device> device = {};
  DType dtype = DType::f32;
};

/// `rms_norm` over the last axes, whose sizes are `normalized_shape`.
template <class B = Default>
class RmsNorm {
 public:
  std::optional<Parameter<B>> weight;
  KILN_MODULE(weight);

  /// This overload keeps `RmsNorm({768})` from being ambiguous.
  RmsNorm(const std::int64_t (&size)[1], const RmsNormOptions<B>& options = {})
      : RmsNorm(Shape(size[0]), options) {}
  RmsNorm(const Shape& normalized_shape, const RmsNormOptions<B>& options = {})
      : weight(detail::norm_parameter<B>(options.elementwise_affine, normalized_shape, 1, options)),
        shape_(normalized_shape),
        eps_(options.eps) {}

  Tensor<B> operator()(Tensor<B> x) const {
    return rms_norm(std::move(x), shape_, detail::value_or_undefined(weight), {eps_});
  }

 private:
  Shape shape_;
  std::optional<double> eps_;
};

template <class B = Default>
struct GroupNormOptions {
  double eps = 1e-5;
  bool affine = true;
  std::optional<typename B::Device> device = {};
  DType dtype = DType::f32;
};

/// `group_norm` of [N, num_channels, ...].
template <class B = Default>
class GroupNorm {
 public:
  std::optional<Parameter<B>> weight, bias;
  KILN_MODULE(weight, bias);

  GroupNorm(std::int64_t num_groups, std::int64_t num_channels, const GroupNormOptions<B>& options = {})
      : weight(detail::norm_parameter<B>(options.affine, num_channels, 1, options)),
        bias(detail::norm_parameter<B>(options.affine, num_channels, 0, options)),
        groups_(detail::checked_groups(num_groups, num_channels)),
        eps_(options.eps) {}

  Tensor<B> operator()(Tensor<B> x) const {
    return group_norm(std::move(x), groups_, detail::value_or_undefined(weight),
                      detail::value_or_undefined(bias), {eps_});
  }

 private:
  std::int64_t groups_;
  double eps_;
};

template <class B = Default>
struct InstanceNormOptions {
  double eps = 1e-5;
  double momentum = 0.1;
  bool affine = false;
  /// If true, evaluation uses running averages of the samples' statistics.
  bool track_running_stats = false;
  std::optional<typename B::Device> device = {};
  DType dtype = DType::f32;
};

/// `instance_norm` of [N, C, spatial...] or [C, spatial...] with `Rank` spatial axes.
template <int Rank, class B = Default>
class InstanceNorm : public detail::ChannelNorm<B> {
 public:
  InstanceNorm(std::int64_t num_features, const InstanceNormOptions<B>& options = {})
      : detail::ChannelNorm<B>(num_features, options) {}

  Tensor<B> operator()(const Tensor<B>& x) const {
    if (x.shape().rank() == Rank + 1) return (*this)(x.unsqueeze(0)).squeeze(0);
    detail::check_channels("InstanceNorm", Rank, x.shape(), this->channels_);
    return instance_norm(x, this->statistic(this->running_mean), this->statistic(this->running_var),
                         detail::value_or_undefined(this->weight), detail::value_or_undefined(this->bias),
                         {this->mode.is_training() || !this->running_mean, this->momentum_, this->eps_});
  }
};

template <class B = Default>
using InstanceNorm1d = InstanceNorm<1, B>;
template <class B = Default>
using InstanceNorm2d = InstanceNorm<2, B>;
template <class B = Default>
using InstanceNorm3d = InstanceNorm<3, B>;

}  // namespace nn
}  // namespace kiln
