#include "kiln/autodiff/gradcheck.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <random>
#include <string>

#include "autodiff/modes.hpp"
#include "core/fail.hpp"
#include "core/scoped_value.hpp"
#include "kiln/autodiff/gradients.hpp"
#include "ops/operators.hpp"

namespace kiln::detail::autodiff {
namespace {

using Values = std::vector<double>;

/// Half a gigabyte of derivatives.
constexpr double most_pairs = 1 << 26;

std::size_t count_of(const AnyTensor& tensor) { return static_cast<std::size_t>(tensor.shape().numel()); }

Values values_of(const AnyTensor& tensor) {
  Values values = host_vector<double>(count_of(tensor));
  download(tensor, DType::f64, std::as_writable_bytes(std::span(values)));
  return values;
}

AnyTensor like(const AnyTensor& model, const Values& values) {
  return upload(model.executor(), model.spec(), DType::f64, std::as_bytes(std::span(values)));
}

/// Uses a private generator, so that a check is reproducible and does not advance the devices' streams.
Values random_values(std::size_t count, std::mt19937_64& generator) {
  Values values(count);
  for (double& value : values) value = std::ldexp(static_cast<double>(generator() >> 11), -52) - 1;
  return values;
}

/// The gradient of `input`, or zeros if it has none.
AnyTensor gradient_of(const AnyTensor& input, const Gradients& gradients) {
  const AnyTensor gradient = GradientsAccess::find(gradients, input);
  return gradient.defined() ? gradient : full(input.executor(), input.spec(), 0);
}

Gradients pull_back(const AnyTensor& result, const AnyTensor& weights, const AnyTensors& inputs,
                    bool is_recorded) {
  if (!Graph::is_tracked(result)) return {};
  BackwardOptions options{.retain_graph = true, .create_graph = is_recorded};
  options.inputs.keys.emplace();
  for (const AnyTensor& input : inputs) {
    if (Graph::is_tracked(input)) options.inputs.keys->emplace_back(input);
  }
  return Graph::backward(result, &weights, options);
}

/// The directions in a tensor's space along which derivatives are compared: each element, or one at random.
class Directions {
 public:
  Directions(const AnyTensor& tensor, bool is_checked, bool is_fast, std::mt19937_64& generator)
      : elements_(count_of(tensor)), count_(is_checked ? elements_ : 0) {
    if (!is_fast || count_ == 0) return;
    count_ = 1;
    random_ = random_values(elements_, generator);
  }

  std::size_t count() const { return count_; }

  Values operator[](std::size_t direction) const {
    if (!random_.empty()) return random_;
    Values unit(elements_);
    unit[direction] = 1;
    return unit;
  }

  /// The component of `values` along each direction.
  Values project(const Values& values) const {
    return random_.empty() ? values
                           : Values{std::inner_product(values.begin(), values.end(), random_.begin(), 0.0)};
  }

  std::string describe(std::size_t direction) const {
    return random_.empty() ? fmt::format("element {}", direction) : "a random direction";
  }

 private:
  std::size_t elements_;
  std::size_t count_;
  Values random_;
};

class Check {
 public:
  Check(std::string_view name, const Checked& function, const AnyTensors& inputs,
        const GradcheckOptions& options)
      : name_(name), function_(function), inputs_(inputs), results_(function(inputs)), options_(options) {
    std::mt19937_64 generator;  // NOLINT(cert-msc32-c, cert-msc51-cpp): it is meant to repeat.
    for (const AnyTensor& input : inputs_)
      along_inputs_.emplace_back(input, Graph::is_tracked(input), options.fast_mode, generator);
    for (const AnyTensor& result : results_)
      along_results_.emplace_back(result, is_floating(result.dtype()), options.fast_mode, generator);
    if (const double pairs = total(along_inputs_) * total(along_results_); pairs > most_pairs)
      fail("{}: expected at most 2^26 pairs of elements, got {}; use {{.fast_mode = true}}", name, pairs);
  }

  /// The first derivative that differs from its finite difference, in words.
  std::optional<std::string> mismatch() const {
    const Derivatives derivatives = by_backward();
    for (std::size_t input = 0; input < inputs_.size(); ++input) {
      for (std::size_t column = 0; column < along_inputs_[input].count(); ++column) {
        const std::vector<Values> slopes = by_differences(input, along_inputs_[input][column]);
        for (std::size_t result = 0; result < results_.size(); ++result) {
          for (std::size_t row = 0; row < along_results_[result].count(); ++row) {
            const double got = derivatives[result][row][input][column];
            const double want = slopes[result][row];
            if (std::abs(got - want) <= options_.atol + options_.rtol * std::abs(want) && std::isfinite(want))
              continue;
            return fmt::format(
                "the derivative of {} of result {} by {} of input {} is {}, but finite differences in {} "
                "give {}",
                along_results_[result].describe(row), result, along_inputs_[input].describe(column), input,
                got, inputs_[input].dtype(), want);
          }
        }
      }
    }
    return std::nullopt;
  }

 private:
  /// Indexed by [result][result direction][input][input direction].
  using Derivatives = std::vector<std::vector<std::vector<Values>>>;

  static double total(const std::vector<Directions>& all) {
    double sum = 0;
    for (const Directions& directions : all) sum += static_cast<double>(directions.count());
    return sum;
  }

  Derivatives by_backward() const {
    Derivatives derivatives(results_.size());
    for (std::size_t result = 0; result < results_.size(); ++result) {
      for (std::size_t row = 0; row < along_results_[result].count(); ++row) {
        const Gradients gradients =
            pull_back(results_[result], like(results_[result], along_results_[result][row]), inputs_, false);
        std::vector<Values>& by_input = derivatives[result].emplace_back(inputs_.size());
        for (std::size_t input = 0; input < inputs_.size(); ++input) {
          if (!Graph::is_tracked(inputs_[input])) continue;
          const AnyTensor gradient = gradient_of(inputs_[input], gradients);
          if (gradient.spec() != inputs_[input].spec()) {
            fail("{}: input {} is {} {}, but its gradient {} {}", name_, input, inputs_[input].dtype(),
                 inputs_[input].shape(), gradient.dtype(), gradient.shape());
          }
          by_input[input] = along_inputs_[input].project(values_of(gradient));
        }
      }
    }
    return derivatives;
  }

  /// For each result, the slope along each of its directions.
  std::vector<Values> by_differences(std::size_t input, const Values& direction) const {
    const AnyTensors ahead = results_at(input, direction, options_.eps);
    const AnyTensors behind = results_at(input, direction, -options_.eps);
    std::vector<Values> slopes;
    for (std::size_t result = 0; result < results_.size(); ++result) {
      Values slope = values_of(ahead[result]);
      // An infinite result that stays so, as a masked score does, has no slope.
      std::ranges::transform(slope, values_of(behind[result]), slope.begin(),
                             [&](double a, double b) { return a == b ? 0 : (a - b) / (2 * options_.eps); });
      slopes.push_back(along_results_[result].project(slope));
    }
    return slopes;
  }

  AnyTensors results_at(std::size_t input, const Values& direction, double distance) const {
    Values moved = values_of(inputs_[input]);
    std::ranges::transform(moved, direction, moved.begin(),
                           [&](double x, double d) { return x + distance * d; });
    AnyTensors inputs = inputs_;
    inputs[input] = Graph::require_grad(like(inputs_[input], moved));
    AnyTensors results = function_(inputs);
    if (!std::ranges::equal(results, results_, {}, &AnyTensor::spec, &AnyTensor::spec))
      fail("{}: the shapes of the function's results change with the values of input {}", name_, input);
    return results;
  }

  std::string_view name_;
  const Checked& function_;
  AnyTensors inputs_;
  AnyTensors results_;
  GradcheckOptions options_;
  std::vector<Directions> along_inputs_;
  std::vector<Directions> along_results_;
};

/// Maps the first `count` of its arguments, and then a gradient for each floating result of `function` on
/// those, to the gradients of the tracked ones.
Checked gradient_function(const Checked& function, std::size_t count) {
  return [&function, count](const AnyTensors& arguments) {
    AnyTensors inputs = arguments;
    inputs.resize(count);
    AnyTensors totals;
    std::size_t next = count;
    for (const AnyTensor& result : function(inputs)) {
      if (!is_floating(result.dtype())) continue;
      const Gradients gradients = pull_back(result, arguments[next++], inputs, true);
      std::size_t position = 0;
      for (const AnyTensor& input : inputs) {
        if (!Graph::is_tracked(input)) continue;
        if (position == totals.size()) totals.push_back(full(input.executor(), input.spec(), 0));
        totals[position] = totals[position] + gradient_of(input, gradients);
        ++position;
      }
    }
    return totals;
  };
}

}  // namespace

bool gradcheck(int order, const Checked& function, const AnyTensors& inputs,
               const GradcheckOptions& options) {
  const std::string_view name = order == 1 ? "gradcheck" : "gradgradcheck";
  if (std::ranges::none_of(inputs, &Graph::is_tracked))
    fail("{}: no input is tracked; see require_grad()", name);
  if (!(options.eps > 0 && options.atol >= 0 && options.rtol >= 0)) {
    fail("{}: expected a positive eps and tolerances of at least 0, got {}, {} and {}", name, options.eps,
         options.atol, options.rtol);
  }
  const ScopedValue recording(grad_enabled, true);
  // Each input is perturbed separately, so each must be a separate leaf.
  AnyTensors leaves;
  for (const AnyTensor& input : inputs)
    leaves.push_back(Graph::is_tracked(input) ? Graph::require_grad(Graph::detach(input)) : input);

  Checked checked = function;
  if (order == 2) {
    checked = gradient_function(function, inputs.size());
    std::mt19937_64 generator(2);  // NOLINT(cert-msc32-c, cert-msc51-cpp): it is meant to repeat.
    for (const AnyTensor& result : function(leaves)) {
      if (is_floating(result.dtype()))
        leaves.push_back(Graph::require_grad(like(result, random_values(count_of(result), generator))));
    }
  }
  const std::optional<std::string> mismatch = Check(name, checked, leaves, options).mismatch();
  if (mismatch && options.raise_exception) fail("{}: {}", name, *mismatch);
  return !mismatch;
}

}  // namespace kiln::detail::autodiff
