#include "kiln/optim/grad_scaler.hpp"

#include <cmath>
#include <utility>

#include "core/fail.hpp"
#include "kiln/ops/elementwise.hpp"
#include "ops/along_axis.hpp"
#include "ops/operators.hpp"

namespace kiln::optim {

using namespace detail;

namespace {

void check_scale(double scale) {
  if (!(scale > 0 && fits(scale, DType::f32) && std::isfinite(scale)))
    fail("GradScaler: expected a positive scale that f32 holds, got {}", scale);
}

}  // namespace

GradScaler::GradScaler(const GradScalerOptions& options) : options_(options) {
  check_scale(options.init_scale);
  if (!(options.growth_factor > 1 && options.backoff_factor > 0 && options.backoff_factor < 1) ||
      options.growth_interval < 1) {
    fail(
        "GradScaler: expected growth above 1, backoff between 0 and 1 and a positive interval, got {}, {} "
        "and {}",
        options.growth_factor, options.backoff_factor, options.growth_interval);
  }
}

Gradients GradScaler::scaled_backward(const AnyTensor& loss, const BackwardOptions& options) {
  if (!options_.enabled || !autodiff::Graph::is_tracked(loss) || loss.shape().numel() != 1)
    return autodiff::Graph::backward(loss, nullptr, options);
  Executor& home = loss.executor();
  if (!cells_) {
    cells_ = {AnyCell(full(home, {{}, DType::f32}, options_.init_scale)),
              AnyCell(full(home, {{}, DType::i64}, first_streak_))};
  }
  const AnyTensor scale = transfer(cells_->scale.value(), home);
  const AnyTensor seed = expand(scale, loss.shape());
  Gradients gradients = autodiff::Graph::backward(loss, &seed, options);

  AnyTensor is_finite = full(home, {{}, DType::boolean}, true);
  // Gradients without a history belong to the backend below `Autodiff`, and a transfer would flush its queue.
  const AnyTensor& plain_scale = autodiff::variable_of(scale).value;
  GradientsAccess::change_each(gradients, [&](AnyTensor gradient) {
    Executor& device = gradient.executor();
    const bool is_plain = &device == &plain_scale.executor();
    AnyTensor own = all(isfinite(gradient), {}, false);
    is_finite = is_finite * (is_plain ? autodiff::make_variable(home, std::move(own)) : transfer(own, home));
    const DType dtype = gradient.dtype();
    return cast(widen(std::move(gradient)) / (is_plain ? plain_scale : transfer(scale, device)), dtype);
  });
  GradientsAccess::is_usable(gradients) = is_finite;

  const AnyTensor streak = where(is_finite, transfer(cells_->streak.value(), home) + 1, 0);
  const AnyTensor is_due = map(Fn::ge, streak, options_.growth_interval);
  const AnyTensor next =
      scale * where(is_finite, where(is_due, options_.growth_factor, 1.0), options_.backoff_factor);
  // The scale could never recover from zero or infinity.
  cells_->scale.set(where(isfinite(next) * isfinite(1 / next), next, scale));
  cells_->streak.set(where(is_due, 0, streak));
  return gradients;
}

double GradScaler::scale() const {
  if (!options_.enabled) return 1;
  double scale = options_.init_scale;
  if (cells_) download(cells_->scale.value(), DType::f64, std::as_writable_bytes(std::span(&scale, 1)));
  return scale;
}

SavedState GradScaler::save() const {
  SavedState state;
  if (!options_.enabled) return state;
  state.note("scale", scale());
  state.note("streak", cells_ ? read_size(cells_->streak.value()) : first_streak_);
  return state;
}

Commit GradScaler::prepare_load(const SavedState& state) {
  // A run may turn scaling on when it resumes.
  if (state.notes.empty()) return [] {};
  const double scale = state.real("scale");
  check_scale(scale);
  return [this, scale, streak = state.count("streak")] {
    options_.init_scale = scale;
    first_streak_ = streak;
    if (!cells_) return;
    Executor& home = cells_->scale.value().executor();
    cells_->scale.set(full(home, {{}, DType::f32}, scale));
    cells_->streak.set(full(home, {{}, DType::i64}, streak));
  };
}

}  // namespace kiln::optim
