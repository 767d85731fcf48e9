#pragma once

#include <vector>

#include "kiln/optim/optimizer.hpp"
#include "kiln/optim/options.hpp"

// Each optimizer follows PyTorch's formula.
namespace kiln::optim {

template <class B = Default>
class Sgd : public RuleOptimizer<SgdOptions, B> {
 public:
  explicit Sgd(const std::vector<Cell<B>>& parameters, const SgdOptions& options = {})
      : RuleOptimizer<SgdOptions, B>(parameters, options.lr, options) {}
};

/// Adam, which adds its weight decay to the gradient (L2 regularization).
template <class B = Default>
class Adam : public RuleOptimizer<AdamOptions, B> {
 public:
  explicit Adam(const std::vector<Cell<B>>& parameters, const AdamOptions& options = {})
      : RuleOptimizer<AdamOptions, B>(parameters, options.lr, options) {}
};

/// Adam with decoupled weight decay.
template <class B = Default>
class AdamW : public RuleOptimizer<AdamWOptions, B> {
 public:
  explicit AdamW(const std::vector<Cell<B>>& parameters, const AdamWOptions& options = {})
      : RuleOptimizer<AdamWOptions, B>(parameters, options.lr, options) {}
};

/// Divides each gradient by its running root mean square.
template <class B = Default>
class RmsProp : public RuleOptimizer<RmsPropOptions, B> {
 public:
  explicit RmsProp(const std::vector<Cell<B>>& parameters, const RmsPropOptions& options = {})
      : RuleOptimizer<RmsPropOptions, B>(parameters, options.lr, options) {}
};

/// Divides each gradient by the root of the sum of its squares so far.
template <class B = Default>
class Adagrad : public RuleOptimizer<AdagradOptions, B> {
 public:
  explicit Adagrad(const std::vector<Cell<B>>& parameters, const AdagradOptions& options = {})
      : RuleOptimizer<AdagradOptions, B>(parameters, options.lr, options) {}
};

/// Muon orthogonalizes the momentum. It takes only matrices: give the other parameters to an `AdamW`.
template <class B = Default>
class Muon : public RuleOptimizer<MuonOptions, B> {
 public:
  explicit Muon(const std::vector<Cell<B>>& parameters, const MuonOptions& options = {})
      : RuleOptimizer<MuonOptions, B>(parameters, options.lr, options) {}
};

}  // namespace kiln::optim
