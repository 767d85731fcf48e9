#include "optim/line_search.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

namespace kiln::detail {
namespace {

constexpr double sufficient_decrease = 1e-4;
constexpr double curvature = 0.9;

/// The minimum of the cubic through two trials, kept between two lengths. Their middle if it has none.
double cubic_minimum(const Trial& a, const Trial& b, double from, double to) {
  const double width = b.length - a.length;
  const double excess = a.slope + b.slope - 3 * (b.loss - a.loss) / width;
  const double root = std::copysign(std::sqrt(excess * excess - a.slope * b.slope), width);
  const double length = b.length - width * (b.slope + root - excess) / (b.slope - a.slope + 2 * root);
  return std::isfinite(length) ? std::clamp(length, std::min(from, to), std::max(from, to)) : (from + to) / 2;
}

}  // namespace

Trial search_strong_wolfe(const std::function<Trial(double)>& try_length, const Trial& start,
                          double first_length, double resolution, std::int64_t budget) {
  Trial best = start;
  // Once there is a bound, an acceptable length lies between it and the best.
  std::optional<Trial> bound;
  double length = first_length;
  for (; budget > 0; --budget) {
    const Trial trial = try_length(length);
    // A loss that is NaN fails this test, and so shortens the step.
    const bool has_fallen =
        trial.loss <= start.loss + sufficient_decrease * length * start.slope && trial.loss < best.loss;
    if (!has_fallen) {
      bound = trial;
    } else if (std::abs(trial.slope) <= -curvature * start.slope) {
      return trial;
    } else {
      const Trial previous = std::exchange(best, trial);
      if (trial.slope * (length - previous.length) >= 0) bound = previous;
      if (!bound)
        length = cubic_minimum(previous, trial, std::lerp(previous.length, length, 1.1), length * 10);
    }
    if (!bound) continue;
    if (std::abs(bound->length - best.length) < resolution) break;
    length = cubic_minimum(best, *bound, std::lerp(best.length, bound->length, 0.1),
                           std::lerp(best.length, bound->length, 0.9));
  }
  return best;
}

}  // namespace kiln::detail
