#include "common/conv_phases.hpp"
#include "cpu/conv/conv.hpp"

namespace kiln::detail::cpu {

Slides backward_slides(const ops::Window& window) {
  Slides slides;
  for (int i = 0; i < window.rank; ++i) {
    for (const common::ConvPhase& phase : common::conv_phases(window.axes[i])) {
      slides[i].push_back({.positions = phase.positions,
                           .target = phase.residue,
                           .target_step = window.axes[i].stride,
                           .source = phase.shift,
                           .taps = phase.taps,
                           .first_tap = phase.first_tap,
                           .tap_step = phase.tap_step,
                           .dilation = -phase.shift_step});
    }
  }
  return slides;
}

runtime::Arrays run_op(const TunedCall& call, const ops::ConvDataGrad& grad) {
  return correlate(call, grad.conv);
}

}  // namespace kiln::detail::cpu
