#pragma once

#include <array>
#include <vector>

#include "kiln/optim/optimizer.hpp"

namespace kiln {
namespace optim {

/// The options of `AdamW`.
struct AdamWOptions {
  double lr = 1e-3;
  /// How slowly the means of the gradient and of its square forget.
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;
};

}  // namespace optim

namespace detail {
AdamWUpdate checked_update(const optim::AdamWOptions& options);
}

namespace optim {

/// Adam with decoupled weight decay, as PyTorch defines it. The moments of half-precision parameters are f32.
template <class B = Default>
class AdamW : public Optimizer {
 public:
  explicit AdamW(const std::vector<Cell<B>>& parameters, const AdamWOptions& options = {})
      : Optimizer("AdamW", detail::erase_cells(parameters), detail::checked_update(options), 2, options.lr) {}
};

}  // namespace optim
}  // namespace kiln
