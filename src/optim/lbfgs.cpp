#include "kiln/optim/lbfgs.hpp"

#include <algorithm>

#include "kiln/autodiff/no_grad.hpp"
#include "ops/formulas.hpp"
#include "optim/line_search.hpp"

namespace kiln::detail {
namespace {

constexpr std::int64_t trials_per_search = 25;

double number(const AnyTensor& x) {
  double value = 0;
  download(x, DType::f64, std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

AnyTensor dot(const AnyTensor& a, const AnyTensor& b) { return sum(a * b); }
double largest(const AnyTensor& x) { return number(amax(abs(x))); }

/// `part` of each parameter's value, in one vector.
template <class Part>
AnyTensor flattened(const std::vector<AnyCell>& parameters, const Part& part) {
  const NoGrad no_grad;
  AnyTensors parts;
  for (const AnyCell& parameter : parameters)
    parts.push_back(reshape(widen(stop_gradient(part(parameter.value()))), -1));
  return cat(parts, 0);
}

AnyTensor position_of(const std::vector<AnyCell>& parameters) {
  return flattened(parameters, std::identity());
}

void move_to(const std::vector<AnyCell>& parameters, const AnyTensor& position) {
  std::int64_t start = 0;
  for (const AnyCell& parameter : parameters) {
    const auto [shape, dtype] = parameter.value().spec();
    parameter.set(cast(reshape(narrow(position, 0, start, shape.numel()), shape), dtype));
    start += shape.numel();
  }
}

}  // namespace

AnyLbfgs::AnyLbfgs(std::vector<AnyCell> parameters, const optim::LbfgsOptions& options)
    : parameters_(std::move(parameters)), options_(options) {
  if (parameters_.empty()) fail("Lbfgs: expected at least one parameter");
  if (!(options.lr > 0) || options.max_iter < 1 || options.history_size < 1)
    fail("Lbfgs: expected a positive lr, max_iter and history_size, got {}, {} and {}", options.lr,
         options.max_iter, options.history_size);
}

void AnyLbfgs::remember(const AnyTensor& gradient) {
  if (!last_move_.defined()) return;
  Secant secant{std::exchange(last_move_, {}), gradient - last_gradient_};
  // Only positive curvature keeps the estimate of the Hessian positive definite.
  if (!(number(dot(secant.move, secant.change)) > 1e-10)) return;
  if (std::ssize(history_) >= options_.history_size) history_.erase(history_.begin());
  history_.push_back(std::move(secant));
}

// The two-loop recursion. Its coefficients stay on the device.
AnyTensor AnyLbfgs::direction_at(const AnyTensor& gradient) const {
  AnyTensor direction = -gradient;
  if (history_.empty()) return direction;
  AnyTensors shares(history_.size());
  for (std::size_t i = history_.size(); i-- > 0;) {
    const auto& [move, change] = history_[i];
    shares[i] = dot(move, direction) / dot(move, change);
    direction = direction - change * shares[i];
  }
  const Secant& newest = history_.back();
  direction = direction * (dot(newest.move, newest.change) / dot(newest.change, newest.change));
  for (std::size_t i = 0; i < history_.size(); ++i) {
    const auto& [move, change] = history_[i];
    direction = direction + move * (shares[i] - dot(change, direction) / dot(move, change));
  }
  return direction;
}

double AnyLbfgs::step(const Evaluate& evaluate) {
  std::int64_t calls_left = options_.max_eval.value_or(options_.max_iter * 5 / 4);
  const auto measure = [&] {
    --calls_left;
    const std::pair<AnyTensor, Gradients> found = evaluate();
    bool is_reached = false;
    const AnyTensor gradient = flattened(parameters_, [&](const AnyTensor& value) {
      const AnyTensor own = GradientsAccess::find(found.second, value);
      is_reached |= own.defined();
      return own.defined() ? own : full_like(value, 0);
    });
    if (!is_reached) fail("Lbfgs: the loss depends on none of the parameters");
    return Trial{0, number(found.first), 0, gradient};
  };

  Trial here = measure();
  const double first_loss = here.loss;
  for (std::int64_t iteration = 1;
       iteration <= options_.max_iter && largest(here.gradient) > options_.tolerance_grad; ++iteration) {
    const bool is_first = !last_gradient_.defined();
    remember(here.gradient);
    const AnyTensor origin = position_of(parameters_);
    const AnyTensor direction = direction_at(here.gradient);
    const Trial start{0, here.loss, number(dot(here.gradient, direction)), here.gradient};
    if (start.slope > -options_.tolerance_change) break;

    const auto try_length = [&](double length) {
      move_to(parameters_, origin + direction * length);
      Trial trial = measure();
      trial.length = length;
      trial.slope = number(dot(trial.gradient, direction));
      return trial;
    };
    const double length = options_.lr * (is_first ? std::min(1.0, 1 / number(sum(abs(here.gradient)))) : 1);
    const double resolution = options_.tolerance_change / largest(direction);
    try {
      if (options_.line_search_fn == optim::LineSearch::strong_wolfe) {
        here = search_strong_wolfe(try_length, start, length, resolution, trials_per_search);
      } else {
        // The next step begins by measuring the last move's end.
        here =
            iteration < options_.max_iter ? try_length(length) : Trial{length, start.loss, 0, start.gradient};
      }
    } catch (...) {
      move_to(parameters_, origin);
      throw;
    }
    last_move_ = direction * here.length;
    last_gradient_ = start.gradient;
    move_to(parameters_, origin + last_move_);
    if (calls_left <= 0 || here.length <= resolution ||
        std::abs(here.loss - start.loss) < options_.tolerance_change)
      break;
  }
  if (!std::isfinite(here.loss) || !std::isfinite(largest(here.gradient)))
    fail("Lbfgs: the loss or its gradient is not finite; lower the lr, or use LineSearch::strong_wolfe");
  return first_loss;
}

SavedState AnyLbfgs::save() const {
  SavedState state;
  state.note("secants", std::int64_t{std::ssize(history_)});
  for (std::size_t i = 0; i < history_.size(); ++i) {
    state.tensors[fmt::format("move.{}", i)] = history_[i].move;
    state.tensors[fmt::format("change.{}", i)] = history_[i].change;
  }
  if (last_move_.defined()) state.tensors["last_move"] = last_move_;
  if (last_gradient_.defined()) state.tensors["last_gradient"] = last_gradient_;
  return state;
}

Commit AnyLbfgs::prepare_load(const SavedState& state) {
  const AnyTensor position = position_of(parameters_);
  const auto vector = [&](const std::string& key) {
    const AnyTensor& saved = state.tensor(key);
    if (saved.shape() != position.shape())
      fail("Lbfgs: the saved state is for {} numbers, but the parameters have {}", saved.shape().numel(),
           position.shape()[0]);
    return conformed(saved, position.executor(), position.dtype());
  };
  AnyLbfgs loaded(parameters_, options_);
  for (std::int64_t i = 0; i < state.count("secants"); ++i)
    loaded.history_.push_back({vector(fmt::format("move.{}", i)), vector(fmt::format("change.{}", i))});
  if (state.tensors.contains("last_move")) loaded.last_move_ = vector("last_move");
  if (loaded.last_move_.defined() || state.tensors.contains("last_gradient"))
    loaded.last_gradient_ = vector("last_gradient");
  return [this, loaded] { *this = loaded; };
}

}  // namespace kiln::detail
