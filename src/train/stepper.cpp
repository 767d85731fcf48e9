#include "train/stepper.hpp"

#include <algorithm>
#include <set>

#include "core/fail.hpp"
#include "kiln/distributed/leaves.hpp"
#include "kiln/ops/elementwise.hpp"
#include "kiln/optim/clipping.hpp"
#include "nn/tracking.hpp"
#include "ops/operators.hpp"
#include "optim/optimizer_access.hpp"
#include "train/mean_terms.hpp"
#include "train/metric_names.hpp"

namespace kiln::detail {
namespace {

using StepReadings = std::vector<std::vector<Reading>>;

void for_each_tensor(StepReadings& batches, const auto& visit) {
  for (std::vector<Reading>& readings : batches) {
    for (Reading& reading : readings) {
      for (Reading::Term& term : reading.terms) {
        visit(term.total);
        visit(term.weight);
      }
    }
  }
}

AnyTensor as_scalar(const AnyTensor& value, DType dtype) {
  return cast(value.rank() == 0 ? value : reshape(value, {}), dtype);
}

AnyTensor like(const AnyTensor& model, const AnyTensor& value) {
  return cast(transfer(value, model.executor()), model.dtype());
}

/// `value` is the metric as a scalar of at least f32.
Reading reading_of(const std::string& name, const AnyTensor& value, const std::vector<MeanTerms::Term>& terms,
                   double samples) {
  Reading reading{name, {}};
  AnyTensor over_samples;
  for (const MeanTerms::Term& term : terms) {
    const AnyTensor part = terms.size() == 1 ? value : as_scalar(term.value, value.dtype()) * term.factor;
    if (!term.count.defined()) {
      over_samples = over_samples.defined() ? over_samples + part : part;
      continue;
    }
    // A mean over zero elements is NaN, and must add 0 to the total.
    const AnyTensor count = as_scalar(term.count, value.dtype());
    reading.terms.push_back({std::ssize(reading.terms) + 1, where(equal(count, 0), 0, part * count), count});
  }
  if (over_samples.defined())
    reading.terms.push_back({0, over_samples * samples, full(value.executor(), value.spec(), samples)});
  return reading;
}

void keep_only_if(const AnyTensor& condition, std::vector<Reading>& readings) {
  for (Reading& reading : readings) {
    for (auto& [number, total, weight] : reading.terms) {
      const AnyTensor counts = transfer(condition, total.executor());
      total = where(counts, total, 0);
      weight = where(counts, weight, 0);
    }
  }
}

/// The values of buffers before a step, such as batch norm's statistics.
class BufferSnapshot {
 public:
  explicit BufferSnapshot(const std::vector<AnyCell>& buffers) {
    for (const AnyCell& cell : buffers) values_.emplace_back(&cell, cell.value());
  }

  void restore_unless(const AnyTensor& condition) && {
    for (auto& [cell, before] : values_) {
      const AnyTensor now = cell->value();
      if (now.stored() != before.stored() && now.spec() == before.spec() &&
          &now.executor() == &before.executor())
        cell->set(where(transfer(condition, now.executor()), now, std::move(before)));
    }
  }

 private:
  std::vector<std::pair<const AnyCell*, AnyTensor>> values_;
};

}  // namespace

std::vector<NamedCell> cells_of(const FitParts& parts) {
  std::vector<NamedCell> cells;
  std::set<const void*> seen;
  for (const Inventory::Field& field : distinct_fields(parts.model)) {
    cells.push_back({field.path, *field.cell, field.is_parameter});
    seen.insert(field.cell->identity());
  }
  const std::vector<AnyCell> trained = OptimizerAccess::parameters(parts.optimizer);
  for (std::size_t i = 0; i < trained.size(); ++i) {
    if (!seen.contains(trained[i].identity()))
      cells.push_back({fmt::format("optimizer.{}", i), trained[i], true});
  }
  return cells;
}

Stepper::Stepper(const FitParts& parts, const FitOptions& options, const kiln::distributed::World& world)
    : parts_(parts), options_(options), world_(world), scaler_({.enabled = options.autocast == DType::f16}) {
  for (const NamedCell& named : cells_of(parts))
    (named.is_parameter ? parameters_ : buffers_).push_back(named.cell);
}

Stepper::Measurement Stepper::measure(std::span<AnyTensor> batch, const AnyTensor& is_own) {
  const auto samples = static_cast<double>(batch[0].shape()[0]);
  std::vector<std::pair<std::string, AnyTensor>> metrics;
  std::vector<std::vector<MeanTerms::Term>> terms;
  std::vector<std::string> names;
  {
    const Autocast autocast(options_.autocast.value_or(DType::bf16), options_.autocast.has_value());
    MeanTerms found;
    metrics = parts_.measure(batch);
    for (const auto& [name, value] : metrics) {
      if (value.shape().numel() != 1)
        fail("fit: expected one element as '{}', got shape {}", name, value.shape());
      names.push_back(name);
      terms.push_back(found.of(value));
    }
  }
  if (names_.empty() || names != names_) check_metric_names(names, options_, parts_.validation != nullptr);
  names_ = std::move(names);
  for (auto& [name, value] : metrics) value = as_scalar(value, promote_types(value.dtype(), DType::f32));

  const NoGrad no_grad;
  const AnyTensor& loss = metrics[0].second;
  // A divisor that has a gradient is a part of the objective, not a count.
  const MeanTerms::Term& first = terms[0][0];
  const bool is_counted = terms[0].size() == 1 && first.count.defined() && !is_tracked(first.count);
  Measurement measurement{loss,
                          is_counted ? map(Fn::abs, as_scalar(first.count, loss.dtype()))
                                     : full(loss.executor(), loss.spec(), samples),
                          is_counted ? std::max(static_cast<double>(first.elements), 1.0) : samples,
                          {}};
  for (std::size_t i = 0; i < metrics.size(); ++i)
    measurement.readings.push_back(reading_of(metrics[i].first, metrics[i].second, terms[i], samples));
  if (is_own.defined()) {
    measurement.count = measurement.count * like(loss, is_own);
    keep_only_if(map(Fn::ne, is_own, 0), measurement.readings);
  }
  return measurement;
}

// Each batch's gradient is weighted by the denominator of its loss, so the step equals that of one large
// batch. A shard's shape does not show whether it is empty, so the last tensor holds those flags.
capture::Returned Stepper::step(std::span<AnyTensor> tensors, std::size_t batches) {
  const AnyTensor are_own = is_sharded() ? tensors.back() : AnyTensor();
  const std::size_t each = (tensors.size() - (is_sharded() ? 1 : 0)) / batches;
  BufferSnapshot snapshot(buffers_);
  StepReadings readings;
  Gradients gradients;
  // The sum of the counts, which a loss that is not finite turns into NaN.
  AnyTensor total;
  const auto sum_over_ranks = [&] {
    if (world_.size() > 1) total = distributed::all_reduce(world_, total, distributed::ReduceOp::sum);
  };
  // Dividing by this estimate keeps the gradients near their true size, as f16 needs, until `total` is known.
  double expected_total = 0;
  for (std::size_t i = 0; i < batches; ++i) {
    const AnyTensor is_own = is_sharded() ? select(are_own, 0, static_cast<std::int64_t>(i)) : AnyTensor();
    auto [loss, count, full_count, own_readings] = measure(tensors.subspan(i * each, each), is_own);
    readings.push_back(std::move(own_readings));
    const AnyTensor checked = count + where(equal(count, 0), 0, detached(loss) * 0);
    total = i == 0 ? checked : total + checked;
    if (i == 0) expected_total = full_count * static_cast<double>(batches);
    if (batches > 1) {
      gradients += ScalerAccess::backward(scaler_, loss * (count / expected_total), {.skip_reduction = true});
    } else {
      sum_over_ranks();
      if (world_.size() > 1) loss = loss * where(map(Fn::gt, total, 0), count * world_.size() / total, 0);
      gradients = ScalerAccess::backward(scaler_, loss, {});
    }
  }

  const NoGrad no_grad;
  if (batches > 1) {
    sum_over_ranks();
    const AnyTensor factor = expected_total * world_.size() / total;
    for (const AnyCell& cell : parameters_) {
      const AnyTensor parameter = cell.value();
      const AnyTensor gradient = GradientsAccess::find(gradients, parameter);
      if (!gradient.defined()) continue;
      const AnyTensor wide = widen(gradient);
      GradientsAccess::assign(gradients, parameter, cast(wide * like(wide, factor), gradient.dtype()));
    }
    kiln::distributed::reduce_gradients(world_, gradients);
  }
  const AnyTensor is_finite = isfinite(total);
  AnyTensor& is_usable = GradientsAccess::is_usable(gradients);
  const auto require = [&](const AnyTensor& condition) {
    is_usable = is_usable.defined() ? is_usable * transfer(condition, is_usable.executor()) : condition;
  };
  require(is_finite * map(Fn::gt, total, 0));
  if (options_.max_grad_norm) clip_grad_norm(gradients, parameters_, *options_.max_grad_norm, 2);
  std::move(snapshot).restore_unless(is_finite);
  if (!OptimizerAccess::has_any_gradient(parts_.optimizer, gradients))
    fail(
        "fit: the loss depends on none of the optimizer's parameters; is it the optimizer of another model?");
  parts_.optimizer.step(gradients);

  for (std::vector<Reading>& batch : readings) keep_only_if(is_finite, batch);
  readings[0].push_back(
      {skipped_key,
       {{0, cast(equal(is_finite, false), DType::f32), full(total.executor(), {{}, DType::f32}, 1)}}});
  capture::Returned returned;
  for_each_tensor(readings, [&](AnyTensor& tensor) { returned.tensors.push_back(std::move(tensor)); });
  returned.shell = std::make_shared<StepReadings>(std::move(readings));
  return returned;
}

void Stepper::train(Means& means) {
  AnyLoader& loader = parts_.training;
  const std::int64_t batches =
      std::min(options_.accumulation, loader.size() - loader.position() % loader.size());
  std::vector<AnyTensor> tensors;
  std::vector<double> samples;
  std::vector<float> are_own;
  for (std::int64_t i = 0; i < batches; ++i) {
    const AnyTensors batch = loader.next_tensors();
    tensors.insert(tensors.end(), batch.begin(), batch.end());
    samples.push_back(static_cast<double>(loader.latest_portion().own));
    are_own.push_back(samples.back() > 0 ? 1 : 0);
  }
  if (is_sharded())
    tensors.push_back(upload(tensors[0].executor(), {{batches}, DType::f32}, DType::f32,
                             std::as_bytes(std::span(are_own))));

  const capture::Body body = [&](std::span<AnyTensor> inputs) { return step(inputs, batches); };
  capture::Returned returned = options_.capture ? recordings_.call(tensors, body, {}) : body(tensors);
  StepReadings readings = *static_cast<const StepReadings*>(returned.shell.get());
  auto next = returned.tensors.begin();
  for_each_tensor(readings, [&](AnyTensor& tensor) { tensor = std::move(*next++); });
  for (std::size_t i = 0; i < readings.size(); ++i) {
    for (const Reading& reading : readings[i]) means.add(reading, samples[i]);
  }
}

void Stepper::validate(AnyLoader& loader, Means& means) {
  AnyTensors batch = loader.next_tensors();
  Executor& executor = batch[0].executor();
  const auto samples = static_cast<double>(loader.latest_portion().own);
  const Measurement measurement =
      measure(batch, samples > 0 ? AnyTensor() : full(executor, {{}, DType::f32}, 0));
  for (const Reading& reading : measurement.readings) means.add(reading, samples);
  flush(measurement.loss.executor());
}

}  // namespace kiln::detail
