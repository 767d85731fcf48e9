// The loss of connectionist temporal classification.
#include "kiln/functional/losses.hpp"

#include "functions/losses/reduce_losses.hpp"
#include "kernel/library.hpp"
#include "kiln/array/placing.hpp"
#include "kiln/ir/math.hpp"
#include "kiln/ops/autocast.hpp"
#include "kiln/tensor/launch.hpp"
#include "ops/complex.hpp"
#include "ops/composite/primitive.hpp"
#include "ops/formulas.hpp"

namespace kiln::detail {
namespace {

constexpr int threads_per_sweep = 128;

/// One workgroup sweeps a sample's lattice forwards, and the next one backwards.
void write_sweeps(kiln::ir::Builder& k) {
  using namespace kiln::ir;
  const Input emissions = k.input("emissions");
  const Input may_skip = k.input("may_skip", DType::boolean);
  const Input ends = k.input("ends", DType::i32);
  const Output arrivals = k.output("arrivals");
  const Value longest = emissions.size(-2);
  const Value widest = emissions.size(-1);
  const Value sample = k.workgroup() / 2;
  const Value is_backward = k.workgroup() % 2 == 1;
  const Value steps = ends[sample * 2];
  const Value states = ends[sample * 2 + 1];
  // A backward sweep is a forward one through the mirrored lattice.
  const auto mirrored = [&](const Value& index, const Value& count) {
    return select(is_backward, count - 1 - index, index);
  };
  const auto place = [&](const Value& lattice, const Value& t, const Value& s) {
    return (lattice * longest + mirrored(t, steps)) * widest + mirrored(s, states);
  };
  const auto leaving = [&](const Value& t, const Value& s) {
    return arrivals[place(k.workgroup(), t, s)] + emissions[place(sample, t, s)];
  };
  k.loop(0, longest, [&](const Value& t) {
    k.loop(k.local(), select(t < steps, states, 0), threads_per_sweep, [&](const Value& s) {
      Variable total = k.var(select(s < 2, 0.0, -infinite));
      k.branch(t > 0, [&] {
        total = leaving(t - 1, s);
        k.branch(s > 0, [&] { total = logaddexp(total, leaving(t - 1, s - 1)); });
        k.branch(s > 1, [&] {
          const Value later = select(is_backward, states + 1 - s, s);
          k.branch(may_skip[sample * widest + later],
                   [&] { total = logaddexp(total, leaving(t - 1, s - 2)); });
        });
      });
      arrivals[place(k.workgroup(), t, s)] = total;
    });
    k.barrier();
  });
}

ResultSpecs both_ways(const ops::Primitive& /*op*/, Specs inputs) {
  return {{insert_axis(inputs[0]->shape, inputs[0]->shape.rank() - 2, 2), inputs[0]->dtype}};
}

AnyTensors launch_sweeps(const ops::Primitive& /*op*/, AnyTensors& inputs) {
  const int time = inputs[0].rank() - 2;
  const Shape both = insert_axis(inputs[0].shape(), time, 2);
  LaunchOptions options{sub_shape(both, 0, time + 1).numel() * threads_per_sweep};
  options.outputs.emplace_back(both);
  return launch(inputs[0].executor(), kernel::library_kernel("ctc_sweeps", write_sweeps, {threads_per_sweep}),
                inputs, options);
}

constexpr PrimitiveRules sweeps{.name = "ctc_sweeps",
                                .results = both_ways,
                                .compute = launch_sweeps,
                                .known = KnownPrimitive::ctc_sweeps};

/// The log likelihood of each sample, and how likely each state is at each step, which is its gradient.
AnyTensors align(const ops::Primitive& /*op*/, AnyTensors& inputs) {
  const AnyTensor& emissions = inputs[0];
  const int time = emissions.rank() - 2;
  const AnyTensor arrivals = run_primitive({&sweeps}, inputs)[0];
  const auto is_before_end = [&](int axis) {
    return positions_along(emissions, time + axis) < unsqueeze(narrow(inputs[2], -1, axis, 1), -1);
  };
  const AnyTensor is_used = is_before_end(0) & is_before_end(1);
  const AnyTensor through = where(is_used, sum(arrivals, time) + emissions, -infinite);
  // Every path passes each step once, so any step gives the total. Each step is scaled by its own, which
  // loses fewest digits.
  const AnyTensor totals = logsumexp(through, -1, true);
  return {squeeze(select(totals, time, 0), -1), where(is_used, exp(through - totals), 0)};
}

/// Returns its input, and refuses to be differentiated.
constexpr PrimitiveRules last_derivative{
    "ctc_loss", [](const ops::Primitive&, Specs inputs) -> ResultSpecs { return {*inputs[0]}; },
    [](const ops::Primitive&, AnyTensors& inputs) -> AnyTensors { return {distinct(inputs[0])}; },
    [](const ops::Primitive&, const PrimitiveGradient&) -> AnyTensors {
      fail("ctc_loss: it has no second derivative");
    }};

constexpr PrimitiveRules alignment{
    .name = "ctc_loss",
    .results = [](const ops::Primitive&, Specs inputs) -> ResultSpecs {
      const auto& [shape, dtype] = *inputs[0];
      return {{sub_shape(shape, 0, shape.rank() - 2), dtype}, *inputs[0]};
    },
    .compute = align,
    .gradients = [](const ops::Primitive&, const PrimitiveGradient& given) -> AnyTensors {
      const AnyTensor occupancies = run_primitive({&last_derivative}, {given.results[1]})[0];
      const AnyTensor gradient = unsqueeze(unsqueeze(given.gradients[0], -1), -1);
      // A loss that `zero_infinity` has dropped gets a gradient of 0, and its occupancies are NaN.
      return {gradient * where(equal(gradient, 0) & isnan(occupancies), 0, occupancies)};
    },
    .fuses = true};

/// The targets as [N, longest], with the blank after each one's end.
AnyTensor padded_targets(const AnyTensor& targets, const AnyTensor& lengths, std::int64_t blank) {
  const bool is_flat = targets.rank() == 1;
  const AnyTensor counts = unsqueeze(lengths, 1);
  const AnyTensor needed = is_flat ? cumsum(counts, 0) : counts;
  const AnyTensor zero = zero_if_all((counts >= 0) & (needed <= targets.shape()[-1]), "ctc_loss",
                                     "expected target_lengths within the targets");
  const AnyTensor places =
      iota(targets.executor(), is_flat ? read_size(amax(counts) + zero) : targets.shape()[1]) + zero;
  const AnyTensor is_label = places < counts;
  const AnyTensor labels = is_flat ? take(targets, where(is_label, needed - counts + places, 0)) : targets;
  return where(is_label, labels, blank);
}

}  // namespace

AnyTensor ctc_loss(const AnyTensor& log_probs, const AnyTensor& targets, const AnyTensor& input_lengths,
                   const AnyTensor& target_lengths, const CtcLossOptions& options) {
  constexpr std::string_view op = "ctc_loss";
  require_floating(op, log_probs);
  if (log_probs.rank() == 2) {
    return reshape(ctc_loss(unsqueeze(log_probs, 1), reshape(targets, {1, targets.shape().numel()}),
                            input_lengths, target_lengths, options),
                   {});
  }
  if (log_probs.rank() != 3 || log_probs.shape().numel() == 0)
    fail("{}: expected log_probs [T, N, classes] with elements, got {}", op, log_probs.shape());
  const std::int64_t longest = log_probs.shape()[0];
  const std::int64_t samples = log_probs.shape()[1];
  const std::int64_t classes = log_probs.shape()[2];
  if (input_lengths.shape().numel() != samples || target_lengths.shape().numel() != samples ||
      (targets.rank() != 1 && (targets.rank() != 2 || targets.shape()[0] != samples)))
    fail("{}: expected targets and lengths for {} samples, got {}, {} and {}", op, samples, targets.shape(),
         input_lengths.shape(), target_lengths.shape());
  if (options.blank < 0 || options.blank >= classes)
    fail("{}: the blank {} is not one of {} classes", op, options.blank, classes);

  const AnyTensor given_steps = reshape(as_index(op, input_lengths), samples);
  const AnyTensor steps =
      clamp(given_steps, 0, longest) + zero_if_all((given_steps >= 0) & (given_steps <= longest), op,
                                                   "expected input_lengths within the input");
  const AnyTensor lengths = reshape(as_index(op, target_lengths), samples);
  const AnyTensor labels =
      checked_index(op, padded_targets(as_index(op, targets), lengths, options.blank), 2, classes);

  // The states are the labels, with a blank before, between and after them.
  const std::int64_t width = 2 * labels.shape()[1] + 1;
  const AnyTensor states =
      slice_scatter(full_like(labels, options.blank, Shape{samples, width}), labels, 1, 1, {}, 2);
  const AnyTensor emissions =
      gather(transpose(widen(log_probs), 0, 1), 2, expand(unsqueeze(states, 1), {samples, longest, width}));
  const AnyTensor ends = joined({unsqueeze(steps, 1), unsqueeze(clamp(lengths * 2 + 1, 1, width), 1)}, 1);
  const AnyTensor likelihoods = run_primitive(
      {&alignment}, {emissions, differs(states, roll(states, 2, 1)), cast(ends, DType::i32)})[0];

  AnyTensor losses = where(equal(steps, 0) & equal(lengths, 0), 0, -likelihoods);
  if (options.zero_infinity) losses = where(isinf(losses), 0, losses);
  if (options.reduction == Reduction::mean) losses = losses / maximum(lengths, 1);
  return cast(reduce_losses(op, losses, options.reduction), cast_up(log_probs).dtype());
}

}  // namespace kiln::detail
