#include "common/conv_phases.hpp"

#include <algorithm>
#include <numeric>

#include "core/arithmetic.hpp"

namespace kiln::detail::common {

std::vector<ConvPhase> conv_phases(const ops::WindowAxis& axis) {
  // Taps `tap_step` apart reach the same residue, from outputs `shift_step` apart.
  const std::int64_t common = std::gcd(axis.stride, axis.dilation);
  const std::int64_t tap_step = axis.stride / common;

  std::vector<ConvPhase> phases(std::min(axis.stride, axis.input));
  for (std::int64_t residue = 0; residue < std::ssize(phases); ++residue) {
    phases[residue] = {.residue = residue,
                       .positions = ceil_div(axis.input - residue, axis.stride),
                       .tap_step = tap_step,
                       .shift_step = axis.dilation / common};
  }
  for (std::int64_t tap = 0; tap < std::min(tap_step, axis.size); ++tap) {
    const std::int64_t reached = tap * axis.dilation - axis.padding;
    const std::int64_t remainder = reached % axis.stride;
    const std::int64_t residue = remainder < 0 ? remainder + axis.stride : remainder;
    if (residue >= axis.input) continue;
    ConvPhase& phase = phases[residue];
    phase.taps = ceil_div(axis.size - tap, tap_step);
    phase.first_tap = tap;
    phase.shift = (residue - reached) / axis.stride;
  }
  return phases;
}

}  // namespace kiln::detail::common
