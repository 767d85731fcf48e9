#include "kiln/optim/sgd.hpp"

#include "optim/checks.hpp"

namespace kiln::detail {

SgdUpdate checked_update(const optim::SgdOptions& options) {
  require_non_negative("Sgd", "momentum", options.momentum);
  require_non_negative("Sgd", "dampening", options.dampening);
  require_non_negative("Sgd", "weight_decay", options.weight_decay);
  if (options.nesterov && (options.momentum == 0 || options.dampening != 0)) {
    fail("Sgd: nesterov needs momentum and no dampening, got {} and {}", options.momentum, options.dampening);
  }
  return {options.momentum, options.dampening, options.weight_decay, options.nesterov};
}

}  // namespace kiln::detail
