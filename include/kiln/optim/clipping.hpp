#pragma once

#include <vector>

#include "kiln/optim/optimizer.hpp"

// Neither function waits for the device. A parameter without a gradient is skipped.
namespace kiln {
namespace detail {

AnyTensor clip_grad_norm(Gradients& gradients, const std::vector<AnyCell>& parameters, double max_norm,
                         double p);
void clip_grad_value(Gradients& gradients, const std::vector<AnyCell>& parameters, double limit);

}  // namespace detail

/// Scales the parameters' gradients down so that their joint `norm_type`-norm is at most `max_norm`. Returns
/// the norm before clipping, in at least f32.
template <class B>
auto clip_grad_norm(Gradients& gradients, const std::vector<Cell<B>>& parameters, double max_norm,
                    double norm_type = 2) {
  return detail::typed<B>(
      detail::clip_grad_norm(gradients, detail::erase_cells(parameters), max_norm, norm_type));
}

/// Clamps each element of the parameters' gradients to `[-clip_value, clip_value]`.
template <class B>
void clip_grad_value(Gradients& gradients, const std::vector<Cell<B>>& parameters, double clip_value) {
  detail::clip_grad_value(gradients, detail::erase_cells(parameters), clip_value);
}

}  // namespace kiln
