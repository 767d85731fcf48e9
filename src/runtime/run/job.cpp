#include "runtime/run/job.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "ops/composite/composite.hpp"

namespace kiln::detail::runtime {
namespace {

constexpr std::size_t most_promising_variants = 3;

Driver::View public_view(const Array& array) { return {array.data(), array.spec(), array.strides()}; }

std::vector<Driver::View> public_views(std::span<const ArrayRef> arrays) {
  std::vector<Driver::View> views;
  for (const ArrayRef& array : arrays) views.push_back(public_view(*array));
  return views;
}

void check_order(const Axes& order, const Shape& shape) {
  if (!std::ranges::is_permutation(order, row_major(shape.rank())))
    fail("Driver::Job: expected an order of {} axes, got {}", shape.rank(), order);
}

Candidates on_arrays(std::vector<Driver::Candidate> listed, const Axes& order) {
  Candidates candidates;
  for (Driver::Candidate& candidate : listed) {
    const auto run = [order, launch = std::move(candidate.run)](const Operands& operands,
                                                                const Ref<Allocation>& workspace) {
      if (operands.made != nullptr) {
        *operands.made = operands.engine.allocate(operands.result.spec(), order);
        operands.engine.launcher().count_launches();
      }
      launch(public_views(operands.inputs),
             public_view(operands.made != nullptr ? **operands.made : operands.result),
             workspace ? workspace->address() : nullptr);
    };
    candidates.push_back({std::move(candidate.name), run, candidate.workspace_bytes});
  }
  return candidates;
}

void run_variant(const ops::Composite& variant, const Operands& operands) {
  AnyTensors inputs;
  for (const ArrayRef& input : operands.inputs) inputs.emplace_back(input, operands.engine);
  // Free the result of an earlier trial before allocating the next.
  *operands.made = {};
  *operands.made = ArrayRef::downcast(std::move(run_definition(variant, std::move(inputs))[0]).handle());
}

}  // namespace

Arrays EngineJob::offer(Engine& engine, const ops::Call& call, std::span<const ArrayRef> inputs) {
  EngineJob job(engine, call, inputs);
  if (engine.driver().run(job)) {
    if (job.results_.size() != call.results.size())
      fail("{}: the driver of {} gave {} of {} results", ops::name(call.op), engine.name(),
           job.results_.size(), call.results.size());
    if (!job.has_tuned_composite_) engine.launcher().count_launches();
    return std::move(job.results_);
  }
  job.results_.clear();
  const auto* const composite = std::get_if<ops::Composite>(&call.op);
  if (composite != nullptr && !job.has_tuned_composite_ && tuning_of(*composite))
    job.tune_composite([](const Operands& /*operands*/) { return Candidates(); });
  return std::move(job.results_);
}

bool EngineJob::tune_composite(const std::function<Candidates(const Operands&)>& list) {
  has_tuned_composite_ = true;
  const TensorSpec& spec = call_.results[0];
  // Nothing reads or writes this stand-in, which tells the tuner the result's shape.
  const auto stand_in = ArrayRef::make(given_[0]->buffer(),
                                       Layout::dense(spec.shape, row_major(spec.shape.rank())), spec.dtype);
  ArrayRef result;
  const Operands given{engine_, call_, given_, *stand_in, &result};
  const auto list_all = [&] {
    Candidates candidates = list(given);
    const std::size_t promising = candidates.empty() ? most_promising_variants : 0;
    const std::vector<CompositeVariant> variants =
        variants_of(std::get<ops::Composite>(call_.op), specs_of(given_));
    for (const CompositeVariant& variant : variants) {
      const auto run = [op = variant.op](const Operands& operands, const Ref<Allocation>& /*workspace*/) {
        run_variant(op, operands);
      };
      candidates.push_back({.name = variant.name, .run = run, .is_promising = candidates.size() < promising});
    }
    return candidates;
  };
  return engine_.tuner().run(given, list_all) && finish(Arrays::of(std::move(result)));
}

std::vector<Driver::View> EngineJob::inputs() const { return public_views(inputs_); }

Driver::View EngineJob::densify(std::size_t input, const Axes& order, DType dtype) {
  if (is_tuning_) fail("Driver::Job: densify comes before tune, whose candidates all take the same inputs");
  if (input >= inputs_.size()) fail("Driver::Job: {} has no input {}", ops::name(call_.op), input);
  check_order(order, inputs_[input]->shape());
  if (replaced_.empty()) replaced_.assign(given_.begin(), given_.end());
  inputs_ = replaced_;
  scratches_.push_back(replaced_[input]->buffer());
  return public_view(*(replaced_[input] = engine_.densify(replaced_[input], order, dtype)));
}

std::byte* EngineJob::scratch(std::size_t bytes) {
  return scratches_.emplace_back(engine_.allocate(bytes))->address();
}

Driver::View EngineJob::add_result(const Axes& order) {
  if (results_.size() == call_.results.size())
    fail("Driver::Job: {} has no more results", ops::name(call_.op));
  const TensorSpec& spec = call_.results[results_.size()];
  check_order(order, spec.shape);
  return public_view(*results_.emplace_back(engine_.allocate(spec, order)));
}

bool EngineJob::tune(const Axes& order, const std::function<std::vector<Driver::Candidate>()>& list) {
  is_tuning_ = true;
  if (!is_tuned(call_)) fail("Driver::Job: {} is no TunedOp", ops::name(call_.op));
  if (std::holds_alternative<ops::Composite>(call_.op)) {
    // The variants of the definition take the call's own inputs.
    if (!replaced_.empty())
      fail("Driver::Job: the candidates for {} must take its inputs as they are", ops::name(call_.op));
    check_order(order, call_.results[0].shape);
    return tune_composite([&](const Operands& /*operands*/) { return on_arrays(list(), order); });
  }
  add_result(order);
  return engine_.tuner().run({engine_, call_, inputs_, *results_[0]},
                             [&] { return on_arrays(list(), order); });
}

}  // namespace kiln::detail::runtime
