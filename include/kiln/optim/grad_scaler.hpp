#pragma once

#include <cstdint>
#include <optional>

#include "kiln/autodiff/gradients.hpp"
#include "kiln/tensor/cell.hpp"
#include "kiln/tensor/saved_state.hpp"

namespace kiln::detail {
struct ScalerAccess;
}

namespace kiln::optim {

struct GradScalerOptions {
  double init_scale = 65536;
  double growth_factor = 2;
  double backoff_factor = 0.5;
  /// The scale grows after this many backward passes in a row without an overflow.
  std::int64_t growth_interval = 2000;
  /// If false, `backward` does no scaling.
  bool enabled = true;
};

/// Keeps small gradients from vanishing in f16, by scaling the loss up for backward. It never waits for the
/// device, so it can be captured.
///
///     optimizer.step(scaler.backward(loss));
class GradScaler final : public detail::Resumable {
 public:
  explicit GradScaler(const GradScalerOptions& options = {});
  GradScaler(const GradScaler&) = delete;
  GradScaler& operator=(const GradScaler&) = delete;
  ~GradScaler() = default;

  /// Returns the unscaled gradients of `loss`, ready to be accumulated or clipped. After an overflow the
  /// scale backs off, and optimizers skip these gradients and any sum that includes them.
  template <Differentiable B>
  Gradients backward(const Tensor<B>& loss, const BackwardOptions& options = {}) {
    return scaled_backward(detail::erase(loss), options);
  }

  /// The present scale. Waits for the device.
  double scale() const;

 private:
  friend struct detail::ScalerAccess;

  /// The cells are created on the device of the first loss, from `options_` and `first_streak_`.
  struct Cells {
    detail::AnyCell scale;
    detail::AnyCell streak;
  };

  Gradients scaled_backward(const detail::AnyTensor& loss, const BackwardOptions& options);

  std::string_view kind() const override { return "scaler"; }
  detail::SavedState save() const override;
  detail::Commit prepare_load(const detail::SavedState& state) override;

  GradScalerOptions options_;
  std::int64_t first_streak_ = 0;
  std::optional<Cells> cells_;
};

}  // namespace kiln::optim

struct kiln::detail::ScalerAccess {
  static Gradients backward(optim::GradScaler& scaler, const AnyTensor& loss,
                            const BackwardOptions& options) {
    return scaler.scaled_backward(loss, options);
  }
};
