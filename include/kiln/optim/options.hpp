#pragma once

#include <array>
#include <cstdint>
#include <variant>

// The optimizers' options, with PyTorch's meanings and defaults.
namespace kiln {
namespace optim {

struct SgdOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  /// Needs momentum, and no dampening.
  bool nesterov = false;
};

struct AdamOptions {
  double lr = 1e-3;
  /// How slowly the means of the gradient and of its square forget.
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  /// So many times the parameter is added to its gradient.
  double weight_decay = 0;
  /// Whether to divide by the largest mean square so far.
  bool amsgrad = false;
};

struct AdamWOptions {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  /// Each step shrinks the parameter by `lr` times this.
  double weight_decay = 1e-2;
  bool amsgrad = false;
};

struct RmsPropOptions {
  double lr = 1e-2;
  /// How slowly the mean square forgets.
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  /// Whether to divide by the gradient's deviation, and not by its root mean square.
  bool centered = false;
};

struct AdagradOptions {
  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
};

struct MuonOptions {
  /// How the rate follows a matrix's shape.
  enum class Adjustment : std::uint8_t {
    original,         ///< By the root of `max(1, rows / columns)`.
    match_rms_adamw,  ///< So that AdamW's rate and decay suit.
  };

  double lr = 1e-3;
  double weight_decay = 0.1;
  double momentum = 0.95;
  bool nesterov = true;
  /// Of the Newton-Schulz iteration, which runs `ns_steps` times in bf16.
  std::array<double, 3> ns_coefficients = {3.4445, -4.7750, 2.0315};
  double eps = 1e-7;
  int ns_steps = 5;
  Adjustment adjust_lr_fn = Adjustment::original;
};

}  // namespace optim

namespace detail {
using OptimizerOptions = std::variant<optim::SgdOptions, optim::AdamOptions, optim::AdamWOptions,
                                      optim::RmsPropOptions, optim::AdagradOptions, optim::MuonOptions>;
}
}  // namespace kiln
