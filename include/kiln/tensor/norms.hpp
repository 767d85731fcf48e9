#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>

#include "kiln/ops/nn_functions.hpp"
#include "kiln/tensor/cell.hpp"

// Each norm ends with `* weight + bias`, where those are defined. They have x's dtype, or may be f32 if x has
// a half type. Statistics are computed in at least f32, and the result has x's dtype.
namespace kiln {
namespace detail {

/// A running statistic of `batch_norm`: a `Cell`, an `nn::Buffer`, a tensor that is only read, or `{}`.
template <class B>
struct RunningStatistic {
  RunningStatistic() = default;
  RunningStatistic(const Tensor<B>& given) : value(erase(given)) {}
  RunningStatistic(const Cell<B>& given) : value(erase(given.value())), cell(CellAccess::any(given)) {}
  template <class Field>
    requires requires(const Field& field) { field.cell(); }
  RunningStatistic(const Field& field) : RunningStatistic(field.cell()) {}

  AnyTensor value;
  std::optional<AnyCell> cell;
};

}  // namespace detail

/// x brought to mean 0 and variance 1 over its last axes, whose sizes are `normalized_shape`. The weight and
/// the bias have that shape.
template <class B>
Tensor<B> layer_norm(Tensor<B> x, const Shape& normalized_shape, Tensor<B> weight = {}, Tensor<B> bias = {},
                     const LayerNormOptions& options = {}) {
  return detail::typed<B>(detail::layer_norm(detail::take_cast_up(x), normalized_shape,
                                             detail::take_cast_up(weight), detail::take_cast_up(bias),
                                             options.eps));
}

/// x divided by its root mean square over its last axes, whose sizes are `normalized_shape`.
template <class B>
Tensor<B> rms_norm(Tensor<B> x, const Shape& normalized_shape, Tensor<B> weight = {},
                   const RmsNormOptions& options = {}) {
  return detail::typed<B>(
      detail::rms_norm(detail::take_cast_up(x), normalized_shape, detail::take_cast_up(weight), options.eps));
}

/// x [N, C, ...] normalized within each sample and each of `num_groups` groups of channels. The weight and
/// the bias are [C].
template <class B>
Tensor<B> group_norm(Tensor<B> x, std::int64_t num_groups, Tensor<B> weight = {}, Tensor<B> bias = {},
                     const GroupNormOptions& options = {}) {
  return detail::typed<B>(detail::group_norm(detail::take_cast_up(x), num_groups,
                                             detail::take_cast_up(weight), detail::take_cast_up(bias),
                                             options.eps));
}

/// x [N, C, ...] normalized for each channel; all other arguments are [C]. Training uses the batch's
/// statistics and updates the running ones, which are then cells or buffers, or `{}` for none. Otherwise it
/// uses the running ones, which may be tensors too.
template <class B>
Tensor<B> batch_norm(Tensor<B> x, const std::type_identity_t<detail::RunningStatistic<B>>& running_mean,
                     const std::type_identity_t<detail::RunningStatistic<B>>& running_var,
                     Tensor<B> weight = {}, Tensor<B> bias = {}, const BatchNormOptions& options = {}) {
  detail::AnyTensors results =
      detail::batch_norm(detail::erase(std::move(x)), running_mean.value, running_var.value,
                         detail::erase(std::move(weight)), detail::erase(std::move(bias)), options);
  if (results.size() > 1) {
    if (!running_mean.cell || !running_var.cell) detail::refuse_constant_statistics();
    running_mean.cell->set(results[1]);
    running_var.cell->set(results[2]);
  }
  return detail::typed<B>(std::move(results[0]));
}

}  // namespace kiln
