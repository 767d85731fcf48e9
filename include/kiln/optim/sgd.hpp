#pragma once

#include <vector>

#include "kiln/optim/optimizer.hpp"

namespace kiln {
namespace optim {

/// The options of `Sgd`.
struct SgdOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  /// Needs momentum, and no dampening.
  bool nesterov = false;
};

}  // namespace optim

namespace detail {
SgdUpdate checked_update(const optim::SgdOptions& options);
}

namespace optim {

/// Stochastic gradient descent, as PyTorch defines it.
template <class B = Default>
class Sgd : public Optimizer {
 public:
  explicit Sgd(const std::vector<Cell<B>>& parameters, const SgdOptions& options = {})
      : Optimizer("Sgd", detail::erase_cells(parameters), detail::checked_update(options),
                  options.momentum != 0 ? 1 : 0, options.lr) {}
};

}  // namespace optim
}  // namespace kiln
