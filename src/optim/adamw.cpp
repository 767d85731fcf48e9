#include "kiln/optim/adamw.hpp"

#include "optim/checks.hpp"

namespace kiln::detail {

AdamWUpdate checked_update(const optim::AdamWOptions& options) {
  for (const double beta : options.betas) {
    require_non_negative("AdamW", "beta", beta);
    if (beta >= 1) fail("AdamW: expected a beta below 1, got {}", beta);
  }
  require_non_negative("AdamW", "eps", options.eps);
  require_non_negative("AdamW", "weight_decay", options.weight_decay);
  return {options.betas[0], options.betas[1], options.eps, options.weight_decay};
}

}  // namespace kiln::detail
