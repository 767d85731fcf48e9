#include "autodiff/modes.hpp"

#include <utility>

#include "kiln/autodiff/no_grad.hpp"

namespace kiln {

using detail::autodiff::chosen_strategy;
using detail::autodiff::grad_enabled;
using detail::autodiff::transforms_enabled;

bool is_grad_enabled() { return grad_enabled; }

NoGrad::NoGrad()
    : was_enabled_(std::exchange(grad_enabled, false)),
      were_transforms_enabled_(std::exchange(transforms_enabled, false)) {}

NoGrad::~NoGrad() {
  grad_enabled = was_enabled_;
  transforms_enabled = were_transforms_enabled_;
}

CheckpointingGuard::CheckpointingGuard(detail::autodiff::Strategy strategy)
    : outer_(std::exchange(chosen_strategy, strategy)) {}

CheckpointingGuard::~CheckpointingGuard() { chosen_strategy = outer_; }

}  // namespace kiln
