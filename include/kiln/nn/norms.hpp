#pragma once

#include <cstdint>
#include <optional>
#include <utility>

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

void check_batch_norm_input(int rank, const Shape& input, std::int64_t channels);
std::int64_t checked_groups(std::int64_t groups, std::int64_t channels);
void count_batch(const AnyCell& counter);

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
class BatchNorm {
 public:
  std::optional<Parameter<B>> weight, bias;
  std::optional<Buffer<B>> running_mean, running_var, num_batches_tracked;
  Mode mode;
  KILN_MODULE(weight, bias, running_mean, running_var, num_batches_tracked, mode);

  BatchNorm(std::int64_t num_features, const BatchNormOptions<B>& options = {})
      : weight(detail::norm_parameter<B>(options.affine, num_features, 1, options)),
        bias(detail::norm_parameter<B>(options.affine, num_features, 0, options)),
        channels_(num_features),
        momentum_(options.momentum),
        eps_(options.eps) {
    if (!options.track_running_stats) return;
    running_mean.emplace(zeros<B>({num_features}, {options.dtype, options.device}));
    running_var.emplace(ones<B>({num_features}, {options.dtype, options.device}));
    num_batches_tracked.emplace(zeros<B>({}, {DType::i64, options.device}));
  }

  Tensor<B> operator()(Tensor<B> x) const {
    detail::check_batch_norm_input(Rank, x.shape(), channels_);
    using Statistic = detail::RunningStatistic<B>;
    const bool is_training = mode.is_training();
    Tensor<B> y =
        batch_norm(std::move(x), running_mean ? Statistic(*running_mean) : Statistic(),
                   running_var ? Statistic(*running_var) : Statistic(), detail::value_or_undefined(weight),
                   detail::value_or_undefined(bias), {is_training || !running_mean, momentum_, eps_});
    if (is_training && num_batches_tracked) detail::count_batch(detail::cell_of(*num_batches_tracked));
    return y;
  }

 private:
  std::int64_t channels_;
  double momentum_;
  double eps_;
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

}  // namespace nn
}  // namespace kiln
