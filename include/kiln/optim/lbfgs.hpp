#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "kiln/optim/optimizer.hpp"

namespace kiln {
namespace optim {

enum class LineSearch : std::uint8_t { none, strong_wolfe };

struct LbfgsOptions {
  double lr = 1;
  /// The most iterations in one `step`.
  std::int64_t max_iter = 20;
  /// The most calls of the loss in one `step`. By default 1.25 times `max_iter`.
  std::optional<std::int64_t> max_eval = {};
  /// A step ends when no element of the gradient is larger.
  double tolerance_grad = 1e-7;
  /// A step ends when the loss or every parameter changes by less.
  double tolerance_change = 1e-9;
  std::int64_t history_size = 100;
  LineSearch line_search_fn = LineSearch::none;
};

}  // namespace optim

namespace detail {

/// The part of `optim::Lbfgs` that is the same on every backend. It sees the parameters as one vector.
class AnyLbfgs : public Resumable {
 public:
  virtual ~AnyLbfgs() = default;
  AnyLbfgs(const AnyLbfgs&) = default;
  AnyLbfgs& operator=(const AnyLbfgs&) = default;

 protected:
  using Evaluate = std::function<std::pair<AnyTensor, Gradients>()>;

  AnyLbfgs(std::vector<AnyCell> parameters, const optim::LbfgsOptions& options);
  double step(const Evaluate& evaluate);

 private:
  /// A move of the parameters, and how the gradient changed along it.
  struct Secant {
    AnyTensor move, change;
  };

  void remember(const AnyTensor& gradient);
  AnyTensor direction_at(const AnyTensor& gradient) const;

  std::string_view kind() const override { return "optimizer"; }
  SavedState save() const override;
  Commit prepare_load(const SavedState& state) override;

  std::vector<AnyCell> parameters_;
  optim::LbfgsOptions options_;
  std::vector<Secant> history_;
  /// The last move and the gradient at its start. Both are undefined before the first.
  AnyTensor last_move_, last_gradient_;
};

}  // namespace detail

namespace optim {

/// Limited-memory BFGS, for a loss that is the same at each call. It decides on the host, so it waits for the
/// device, and `capture` and `fit` do not take it.
template <class B = Default>
class Lbfgs : public detail::AnyLbfgs {
 public:
  explicit Lbfgs(const std::vector<Cell<B>>& parameters, const LbfgsOptions& options = {})
      : AnyLbfgs(detail::erase_cells(parameters), options) {}

  /// Iterates from the present parameters, and returns the loss there. `compute_loss` does not call
  /// `backward`. If it throws, the parameters are those of the last finished iteration.
  template <class Function>
  double step(const Function& compute_loss) {
    return AnyLbfgs::step([&] {
      const Tensor<B> loss = compute_loss();
      return std::pair(detail::erase(loss.detach()), loss.backward());
    });
  }
};

}  // namespace optim
}  // namespace kiln
