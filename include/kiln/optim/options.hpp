#pragma once

#include <array>
#include <cstdint>

#include "kiln/optim/rule.hpp"

// The optimizers' options, with PyTorch's meanings and defaults. Each struct is also its optimizer's rule.
namespace kiln::optim {

struct SgdOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  /// Nesterov momentum requires a nonzero `momentum` and no `dampening`.
  bool nesterov = false;

  void describe(Description& about);
  void update(detail::AnyUpdate& u) const;
};

struct AdamOptions {
  double lr = 1e-3;
  /// The decay rates of the moving averages of the gradient and of its square.
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  /// The parameter times this factor is added to the gradient.
  double weight_decay = 0;
  /// Whether to divide by the largest mean square so far.
  bool amsgrad = false;

  void describe(Description& about);
  void update(detail::AnyUpdate& u) const;
};

struct AdamWOptions {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  /// Each step shrinks the parameter by `lr` times this.
  double weight_decay = 1e-2;
  bool amsgrad = false;

  void describe(Description& about);
  void update(detail::AnyUpdate& u) const;
};

struct RmsPropOptions {
  double lr = 1e-2;
  /// The decay rate of the moving average of the squared gradient.
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  /// Whether to divide by the gradient's standard deviation instead of its root mean square.
  bool centered = false;

  void describe(Description& about);
  void update(detail::AnyUpdate& u) const;
};

struct AdagradOptions {
  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;

  void describe(Description& about);
  void update(detail::AnyUpdate& u) const;
};

struct MuonOptions {
  /// How the learning rate is scaled for a matrix's shape.
  enum class Adjustment : std::uint8_t {
    original,         ///< Scales by `sqrt(max(1, rows / columns))`.
    match_rms_adamw,  ///< Scales so that AdamW's learning rate and weight decay carry over.
  };

  double lr = 1e-3;
  double weight_decay = 0.1;
  double momentum = 0.95;
  bool nesterov = true;
  /// The coefficients of the Newton-Schulz iteration, which runs `ns_steps` times in bf16.
  std::array<double, 3> ns_coefficients = {3.4445, -4.7750, 2.0315};
  double eps = 1e-7;
  int ns_steps = 5;
  Adjustment adjust_lr_fn = Adjustment::original;

  void describe(Description& about);
  void update(detail::AnyUpdate& u) const;
};

}  // namespace kiln::optim
