// `vmap`: each tensor holds all samples, and shows the shape of one.
#include <algorithm>
#include <utility>

#include "core/arithmetic.hpp"
#include "kiln/autodiff/custom_gradient.hpp"
#include "ops/formulas.hpp"
#include "tensor/random_stream.hpp"
#include "transforms/batching.hpp"
#include "transforms/lifted.hpp"

namespace kiln::detail::transforms {
namespace {

class Batched final : public Lifted {
 public:
  Batched(const AnyTensor& all, const std::shared_ptr<Run>& run)
      : Lifted({drop_axis(all.shape(), 0), all.dtype()}, {all}, run) {}

  static AnyTensor make(const AnyTensor& all, const std::shared_ptr<Run>& run) {
    return as_tensor(Ref<Batched>::make(all, run));
  }

  AnyTensor decode() const override { refuse_handle(); }

  AnyTensor with_gradient_rule(const AnyTensor& value, const AnyTensors& inputs,
                               const GradientRule& /*rule*/) const override {
    if (is_grad_enabled() && std::ranges::any_of(inputs, autodiff::Graph::is_tracked))
      fail(
          "custom_gradient: a rule cannot be differentiated from outside vmap; use grad inside it, on "
          "detached tensors");
    return autodiff::Graph::detach(value);
  }

 private:
  std::string_view limits() const override {
    return own_run()->is_open ? "has a value for each sample of vmap, so it cannot be read, decide a size or "
                                "be a leaf; use where and grad"
                              : "was made inside vmap, which has returned; return it from the function";
  }
  Ref<Encoded> with_parts(const AnyTensors& parts) const override {
    return Ref<Batched>::make(parts[0], own_run());
  }

  bool takes_whole(const ops::Composite& op, std::span<const AnyTensor> inputs) const override {
    return has_batching_rule(op) || Lifted::takes_whole(op, inputs);
  }

  AnyTensors apply(const ops::Op& op, std::span<const AnyTensor> inputs) const override {
    BatchInputs batch{lowered(inputs, level()), {}, parts()[0].shape()[0]};
    for (const AnyTensor& input : inputs) batch.is_mapped.push_back(in<Batched>(input, level()) != nullptr);
    BatchResults results = run_batched(op, batch);
    for (AnyTensor& result : std::span(results.tensors).first(results.mapped))
      result = make(result, own_run());
    return std::move(results.tensors);
  }
};

class BatchDraws final : public DrawPolicy {
 public:
  BatchDraws(std::shared_ptr<Run> run, std::int64_t samples, Randomness randomness)
      : run_(std::move(run)), samples_(samples), randomness_(randomness) {}

  RandomWords take(Executor& executor, std::int64_t count) override {
    if (randomness_ == Randomness::error)
      fail(
          "vmap: the function draws random numbers; pass {{.randomness = Randomness::different}} or "
          "Randomness::same");
    const ScopedValue outside(draw_policy, outer_);
    if (randomness_ == Randomness::same) return take_random_words(executor, count);
    const auto blocks = ceil_div<std::int64_t>(count, 4);
    RandomWords words = take_random_words(executor, 4 * blocks * samples_);
    words.offset = Batched::make(words.offset + iota(executor, samples_) * blocks, run_);
    return words;
  }

 private:
  std::shared_ptr<Run> run_;
  std::int64_t samples_;
  Randomness randomness_;
  DrawPolicy* outer_ = draw_policy;
};

}  // namespace

AnyTensors map_over_batch(const Function& function, const AnyTensors& inputs,
                          const std::vector<bool>& is_mapped, std::int64_t count, Randomness randomness) {
  const auto run = std::make_shared<Run>();
  AnyTensors lifted = inputs;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (is_mapped[i]) lifted[i] = Batched::make(inputs[i], run);
  }
  BatchDraws draws(run, count, randomness);
  const ScopedValue<DrawPolicy*> drawing(draw_policy, &draws);
  const RunScope scope(*run, /*differentiates=*/false);
  AnyTensors outputs = function(std::move(lifted));
  for (AnyTensor& output : outputs) {
    output = Lifted::in<Batched>(output, run->level) != nullptr
                 ? AnyTensor(Lifted::lowered(output, run->level))
                 : expand(output, concat_shapes(count, output.shape()));
  }
  return outputs;
}

}  // namespace kiln::detail::transforms
