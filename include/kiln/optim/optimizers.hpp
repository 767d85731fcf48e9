#pragma once

#include <vector>

#include "kiln/optim/optimizer.hpp"

// Each follows PyTorch's formula.
namespace kiln::optim {

/// Stochastic gradient descent, with plain or Nesterov momentum.
template <class B = Default>
class Sgd : public TypedOptimizer<SgdOptions, B> {
 public:
  explicit Sgd(const std::vector<Cell<B>>& parameters, const SgdOptions& options = {})
      : TypedOptimizer<SgdOptions, B>(parameters, options) {}
};

/// Adam, whose weight decay goes through the gradient.
template <class B = Default>
class Adam : public TypedOptimizer<AdamOptions, B> {
 public:
  explicit Adam(const std::vector<Cell<B>>& parameters, const AdamOptions& options = {})
      : TypedOptimizer<AdamOptions, B>(parameters, options) {}
};

/// Adam with decoupled weight decay.
template <class B = Default>
class AdamW : public TypedOptimizer<AdamWOptions, B> {
 public:
  explicit AdamW(const std::vector<Cell<B>>& parameters, const AdamWOptions& options = {})
      : TypedOptimizer<AdamWOptions, B>(parameters, options) {}
};

/// Divides each gradient by its running root mean square.
template <class B = Default>
class RmsProp : public TypedOptimizer<RmsPropOptions, B> {
 public:
  explicit RmsProp(const std::vector<Cell<B>>& parameters, const RmsPropOptions& options = {})
      : TypedOptimizer<RmsPropOptions, B>(parameters, options) {}
};

/// Divides each gradient by the root of the sum of its squares so far.
template <class B = Default>
class Adagrad : public TypedOptimizer<AdagradOptions, B> {
 public:
  explicit Adagrad(const std::vector<Cell<B>>& parameters, const AdagradOptions& options = {})
      : TypedOptimizer<AdagradOptions, B>(parameters, options) {}
};

/// Momentum that is orthogonalized. It takes only matrices: give the other parameters to an `AdamW`.
template <class B = Default>
class Muon : public TypedOptimizer<MuonOptions, B> {
 public:
  explicit Muon(const std::vector<Cell<B>>& parameters, const MuonOptions& options = {})
      : TypedOptimizer<MuonOptions, B>(parameters, options) {}
};

}  // namespace kiln::optim
