#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "kiln/nn/parameter.hpp"
#include "kiln/tensor/creation.hpp"

namespace kiln {
namespace nn {

/// While a `SkipInit` lives, this thread's layers and `nn::init` defer initializing each weight until it is
/// first read. A weight that is loaded before then is never initialized, and takes no memory meanwhile.
class SkipInit {
 public:
  [[nodiscard]] SkipInit();
  SkipInit(const SkipInit&) = delete;
  SkipInit& operator=(const SkipInit&) = delete;
  ~SkipInit();

 private:
  bool was_skipping_;
};

namespace init {

struct KaimingOptions {
  /// The slope of the activation below zero: 0 for ReLU, and 1 for none.
  double a = 0;
  /// Whether to keep the variance of the gradients, and not that of the values.
  bool fan_out = false;
};

}  // namespace init
}  // namespace nn

namespace detail {

/// A parameter's initial value.
struct Initial {
  AnyTensor value;
  /// If set, `value` is a placeholder, to be filled uniformly from `[-bound, bound]`.
  std::optional<double> bound = {};
};

void init_uniform(const AnyCell& cell, double low, double high);

/// Makes a layer's initial tensors with one device and dtype. `layer` names the layer in errors.
struct Maker {
  template <class B>
  static Maker of(std::string_view layer, const auto& options) {
    return {layer, executor_at<B>(options.device), options.dtype};
  }

  /// Draws uniformly within `1 / sqrt(fan_in)` of zero, which is how PyTorch initializes most layers.
  Initial uniform(const Shape& shape, std::int64_t fan_in) const;
  Initial constant(const Shape& shape, double value) const;

  std::string_view layer;
  Executor& executor;
  DType dtype;
};

template <class B>
nn::Parameter<B> make_parameter(Initial initial) {
  nn::Parameter<B> parameter(typed<B>(std::move(initial.value)));
  if (initial.bound) init_uniform(CellAccess::any(parameter.cell()), -*initial.bound, *initial.bound);
  return parameter;
}

/// `make()` runs only if the parameter is wanted, since it may draw random numbers.
template <class B>
std::optional<nn::Parameter<B>> make_parameter_if(bool is_wanted, const auto& make) {
  return is_wanted ? std::optional(make_parameter<B>(make())) : std::nullopt;
}

/// The product of all sizes but the first.
std::int64_t fan_in_of(const Shape& weight);

/// A cell, which is a reference, or a parameter or a buffer that is not const.
template <class T>
concept Settable = requires(T field) { field.set(field.value()); };

const AnyCell& cell_of(const auto& field) {
  if constexpr (requires { field.cell(); }) {
    return CellAccess::any(field.cell());
  } else {
    return CellAccess::any(field);
  }
}

void init_constant(const AnyCell& cell, double value);
void init_normal(const AnyCell& cell, double mean, double deviation);
void init_trunc_normal(const AnyCell& cell, double mean, double deviation, double low, double high);
void init_embedding(const AnyCell& weight, std::optional<std::int64_t> padding_idx);
void init_xavier(const AnyCell& cell, double gain, bool is_normal);
void init_kaiming(const AnyCell& cell, const nn::init::KaimingOptions& options, bool is_normal);
void init_orthogonal(const AnyCell& cell, double gain);

}  // namespace detail

/// Each function refills a parameter, a buffer or a cell, with the distribution of its PyTorch namesake.
namespace nn::init {

void constant(detail::Settable auto&& field, double value) {
  detail::init_constant(detail::cell_of(field), value);
}
void zeros(detail::Settable auto&& field) { constant(field, 0); }
void ones(detail::Settable auto&& field) { constant(field, 1); }

void uniform(detail::Settable auto&& field, double a = 0, double b = 1) {
  detail::init_uniform(detail::cell_of(field), a, b);
}
void normal(detail::Settable auto&& field, double mean = 0, double std = 1) {
  detail::init_normal(detail::cell_of(field), mean, std);
}
/// Draws from a normal distribution that is truncated to `[a, b]`.
void trunc_normal(detail::Settable auto&& field, double mean = 0, double std = 1, double a = -2,
                  double b = 2) {
  detail::init_trunc_normal(detail::cell_of(field), mean, std, a, b);
}

// The functions below take a weight [out, in, kernel...].

/// Xavier initialization has the variance `2 * gain^2 / (fan_in + fan_out)`.
void xavier_uniform(detail::Settable auto&& field, double gain = 1) {
  detail::init_xavier(detail::cell_of(field), gain, false);
}
void xavier_normal(detail::Settable auto&& field, double gain = 1) {
  detail::init_xavier(detail::cell_of(field), gain, true);
}

/// Kaiming initialization has the variance `2 / (1 + a^2) / fan`.
void kaiming_uniform(detail::Settable auto&& field, const KaimingOptions& options = {}) {
  detail::init_kaiming(detail::cell_of(field), options, false);
}
void kaiming_normal(detail::Settable auto&& field, const KaimingOptions& options = {}) {
  detail::init_kaiming(detail::cell_of(field), options, true);
}

/// Makes the rows or the columns, whichever are fewer, orthonormal times `gain`. It computes on the host.
void orthogonal(detail::Settable auto&& field, double gain = 1) {
  detail::init_orthogonal(detail::cell_of(field), gain);
}

}  // namespace nn::init
}  // namespace kiln
