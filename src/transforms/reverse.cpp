// Reverse mode as a transform: a tape of the ops on one run's tensors, which a pullback walks backward.
#include <algorithm>
#include <optional>
#include <ranges>
#include <utility>
#include <vector>

#include "kiln/autodiff/custom_gradient.hpp"
#include "kiln/ops/autocast.hpp"
#include "ops/formulas.hpp"
#include "transforms/lifted.hpp"

namespace kiln::detail::transforms {
namespace {

/// A tensor's number on the tape, if it has one.
using Place = std::optional<std::size_t>;

struct Tape {
  struct Entry {
    std::vector<Place> inputs;
    std::size_t first_result;
    std::size_t result_count;
    std::function<AnyTensors(const AnyTensors&)> pullback;
  };

  /// Fills in the gradients of the earlier places from those of the later ones.
  void pull_back(std::vector<AnyTensor>& gradients) const {
    const Autocast as_recorded(DType::bf16, /*enabled=*/false);
    for (const Entry& entry : std::views::reverse(entries)) {
      AnyTensors arrived;
      for (AnyTensor& gradient : std::span(gradients).subspan(entry.first_result, entry.result_count))
        arrived.push_back(std::exchange(gradient, {}));
      if (std::ranges::none_of(arrived, &AnyTensor::defined)) continue;
      const AnyTensors passed = entry.pullback(arrived);
      for (std::size_t i = 0; i < passed.size(); ++i) add(gradients, entry.inputs[i], passed[i]);
    }
  }

  static void add(std::vector<AnyTensor>& gradients, Place place, const AnyTensor& term) {
    if (!place || !term.defined()) return;
    AnyTensor& sum = gradients[*place];
    sum = sum.defined() ? sum + term : term;
  }

  std::vector<Entry> entries;
  std::size_t places = 0;
};

/// The tensors do not own the tape, since a user's gradient rule on it may own them.
struct TapedRun : Run {
  explicit TapedRun(Tape& given) : tape(given) {}

  Tape& tape;
};

class Taped final : public Lifted {
 public:
  Taped(const AnyTensor& value, const std::shared_ptr<Run>& run, std::size_t place)
      : Lifted(value.spec(), {value}, run), place_(place) {}

  /// Takes the next place on the tape.
  static AnyTensor make(const AnyTensor& value, const std::shared_ptr<Run>& run) {
    const std::size_t place = static_cast<TapedRun&>(*run).tape.places++;
    return is_floating(value.dtype()) ? as_tensor(Ref<Taped>::make(value, run, place)) : value;
  }

  static Place place_of(const AnyTensor& x, Level level) {
    const auto* const own = in<Taped>(x, level);
    return own != nullptr ? Place(own->place_) : std::nullopt;
  }

  bool has_derivative() const override { return true; }

  AnyTensor with_gradient_rule(const AnyTensor& value, const AnyTensors& inputs,
                               const GradientRule& rule) const override {
    AnyTensor below = autodiff::custom_gradient(lowered(value, level()), lowered(inputs, level()), rule);
    if (!carries_derivative()) return below;
    SmallVector<TensorSpec, 2> specs;
    for (const AnyTensor& input : inputs) specs.push_back(input.spec());
    return record(inputs, {below}, [rule, specs](const AnyTensors& gradients) {
      return conforming(rule(gradients[0]), specs);
    })[0];
  }

 private:
  std::string_view limits() const override {
    return "is inside grad, vjp or jacobian, where it cannot change its device, and where nested transforms "
           "take the place of require_grad and backward";
  }
  Ref<Encoded> with_parts(const AnyTensors& /*parts*/) const override { refuse_handle(); }

  AnyTensors apply(const ops::Op& op, std::span<const AnyTensor> inputs) const override {
    const AnyTensors values = lowered(inputs, level());
    AnyTensors results = run_all(op, values);
    if (std::ranges::none_of(results, is_floating, &AnyTensor::dtype)) return results;
    SmallVector<bool, 8> is_wanted;
    for (const AnyTensor& input : inputs) is_wanted.push_back(place_of(input, level()).has_value());
    return record(inputs, results, OpPullback(op, values, results, std::move(is_wanted)));
  }

  AnyTensors record(std::span<const AnyTensor> inputs, AnyTensors results,
                    std::function<AnyTensors(const AnyTensors&)> pullback) const {
    Tape& tape = static_cast<TapedRun&>(*own_run()).tape;
    Tape::Entry& entry =
        tape.entries.emplace_back(Tape::Entry{{}, tape.places, results.size(), std::move(pullback)});
    for (const AnyTensor& input : inputs) entry.inputs.push_back(place_of(input, level()));
    for (AnyTensor& result : results) result = make(result, own_run());
    return results;
  }

  std::size_t place_;
};

}  // namespace

AnyTensors conforming(AnyTensors gradients, std::span<const TensorSpec> inputs) {
  if (gradients.size() != inputs.size())
    fail("custom_gradient: expected the rule to return a gradient for each of {} inputs, got {}",
         inputs.size(), gradients.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!gradients[i].defined()) continue;
    if (gradients[i].shape() != inputs[i].shape)
      fail("custom_gradient: expected a gradient of shape {} for input {}, got {}", inputs[i].shape, i,
           gradients[i].shape());
    gradients[i] = cast(gradients[i], inputs[i].dtype);
  }
  return gradients;
}

Linearized linearize(std::string_view name, const Function& function, const AnyTensors& inputs,
                     const std::vector<bool>& is_chosen) {
  const auto tape = std::make_shared<Tape>();
  const std::shared_ptr<Run> run = std::make_shared<TapedRun>(*tape);
  AnyTensors lifted = inputs;
  std::vector<Place> sources(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!is_chosen[i]) continue;
    if (!is_floating(inputs[i].dtype()))
      fail("{}: only floating tensors have gradients, got {}", name, inputs[i].dtype());
    lifted[i] = Taped::make(decode(inputs[i]), run);
    sources[i] = Taped::place_of(lifted[i], run->level);
  }
  const AnyTensors outputs = [&] {
    const RunScope scope(*run, /*differentiates=*/true);
    return function(std::move(lifted));
  }();
  std::vector<Place> sinks;
  for (const AnyTensor& output : outputs) sinks.push_back(Taped::place_of(output, run->level));

  const auto pullback = [tape, inputs, sources, sinks](const AnyTensors& given) {
    std::vector<AnyTensor> gradients(tape->places);
    for (std::size_t i = 0; i < given.size(); ++i) Tape::add(gradients, sinks[i], given[i]);
    tape->pull_back(gradients);
    AnyTensors found(inputs.size());
    for (std::size_t i = 0; i < found.size(); ++i) {
      if (const Place source = sources[i])
        found[i] = gradients[*source].defined() ? gradients[*source] : full_like(inputs[i], 0);
    }
    return found;
  };
  return {Lifted::lowered(outputs, run->level), pullback};
}

}  // namespace kiln::detail::transforms
