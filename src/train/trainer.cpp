#include "kiln/train/trainer.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <system_error>

#include "core/arithmetic.hpp"
#include "core/error_context.hpp"
#include "distributed/group.hpp"
#include "kiln/distributed/checkpoint.hpp"
#include "kiln/distributed/leaves.hpp"
#include "kiln/io/safetensors.hpp"
#include "kiln/optim/clipping.hpp"
#include "kiln/optim/grad_scaler.hpp"
#include "kiln/train/progress_bar.hpp"
#include "ops/operators.hpp"
#include "train/journal.hpp"

namespace kiln::detail {
namespace {

using End = FitResult::End;
using kiln::distributed::on_any_rank;
using kiln::distributed::on_first_rank;

/// At least f32. Not every device has f64.
DType widest_real(const Inventory& model) {
  const auto is_double = [](const AnyCell& cell) { return cell.value().dtype() == DType::f64; };
  return std::ranges::any_of(parameters(model), is_double) ? DType::f64 : DType::f32;
}

/// Puts a model into evaluation, and each of its modes back afterwards.
class Evaluating {
 public:
  explicit Evaluating(const Inventory& model) {
    for (const Setting* mode : model.modes) earlier_.emplace_back(mode, mode->get());
    set_training(model, false);
  }
  Evaluating(const Evaluating&) = delete;
  Evaluating& operator=(const Evaluating&) = delete;
  ~Evaluating() {
    for (const auto& [mode, value] : earlier_) mode->set(value);
  }

 private:
  NoGrad no_grad_;
  std::vector<std::pair<const Setting*, std::int64_t>> earlier_;
};

/// Undoes the schedule at the end, so that another run starts from the same rates.
class RatesKeeper {
 public:
  explicit RatesKeeper(optim::Optimizer& optimizer) : optimizer_(optimizer), rates_(optimizer.group_count()) {
    for (std::size_t group = 0; group < rates_.size(); ++group) rates_[group] = optimizer.lr(group);
  }

  void restore() const {
    for (std::size_t group = 0; group < rates_.size(); ++group) optimizer_.set_lr(rates_[group], group);
  }

 private:
  optim::Optimizer& optimizer_;
  std::vector<double> rates_;
};

class Trainer {
 public:
  Trainer(const FitParts& parts, const FitOptions& options)
      : parts_(parts),
        options_(options),
        world_(distributed::world_of(parts.model)),
        stream_(world_.rank() == 0 ? options.stream : nullptr),
        scheduler_(parts.optimizer, options.schedule ? options.schedule : optim::schedule::constant()),
        scaler_({.enabled = options.autocast == DType::f16}),
        epoch_steps_(ceil_div(parts.training.size(), options.accumulation)),
        total_steps_(options.steps.value_or(options.epochs * epoch_steps_)),
        round_steps_(options.validate_every.value_or(epoch_steps_)) {}

  FitResult run() {
    resume();
    End end = End::finished;
    while (journal_.steps < total_steps_ && end == End::finished) {
      if (options_.patience && rounds_since_best() >= *options_.patience) {
        end = End::stopped_early;
        break;
      }
      const std::int64_t last = std::min(round_up(journal_.steps + 1, round_steps_), total_steps_);
      if (!train_until(last)) end = End::interrupted;
      if (journal_.steps == last) finish_round();
      if (!options_.folder.empty()) save();
    }
    return {journal_.steps >= total_steps_ ? End::finished : end, journal_.steps, journal_.history};
  }

 private:
  std::filesystem::path checkpoint_path() const { return options_.folder / "checkpoint.safetensors"; }

  std::vector<CheckpointPart> saved_parts() {
    return {parts_.model, &parts_.optimizer, &scheduler_, &scaler_, &parts_.training, &journal_};
  }

  /// Rank 0 stands for all in the sums of a round that a checkpoint interrupts.
  void leave_means_to_first_rank() {
    if (world_.rank() != 0) journal_.means = {};
  }

  void save() {
    journal_.means = journal_.means.over(world_);
    on_first_rank(world_, [&] { save_checkpoint(checkpoint_path(), saved_parts()); });
    leave_means_to_first_rank();
  }

  void resume() {
    if (options_.folder.empty()) return;
    std::error_code error;
    on_first_rank(world_, [&] {
      create_directories(options_.folder, error);
      if (error) fail("{}: cannot make the folder: {}", about_file("fit", options_.folder), error.message());
    });
    if (on_any_rank(world_, exists(checkpoint_path(), error))) {
      distributed::load_checkpoint(world_, checkpoint_path(), saved_parts());
      leave_means_to_first_rank();
      say(fmt::format("going on from step {} of {}, with its learning rate and optimizer options",
                      journal_.steps, checkpoint_path().string()));
    }
    // Now, so that a folder that cannot be written costs no training.
    on_first_rank(world_, [&] { save_csv(options_.folder / "log.csv", journal_.history); });
  }

  void say(const std::string& line) const {
    if (stream_ == nullptr) return;
    std::fprintf(stream_, "%s\n", line.c_str());
    std::fflush(stream_);
  }

  /// The metrics' values, each of rank 0 and at least f32. It notes their names.
  AnyTensors measure(std::span<AnyTensor> batch) {
    const Autocast autocast(options_.autocast.value_or(DType::bf16), options_.autocast.has_value());
    names_.clear();
    AnyTensors values;
    for (const auto& [name, value] : parts_.measure(batch)) {
      if (value.shape().numel() != 1)
        fail("fit: expected one element as '{}', got shape {}", name, value.shape());
      names_.push_back(name);
      values.push_back(reshape(cast(value, promote_types(value.dtype(), DType::f32)), {}));
    }
    if (values.empty()) fail("fit: the function returned no loss");
    if (!options_.monitor.empty() && std::ranges::count(names_, options_.monitor) == 0)
      fail("fit: cannot monitor '{}': the metrics are {}", options_.monitor, names_);
    return values;
  }

  bool is_sharded() const { return parts_.training.shard().count > 1; }

  /// Takes the tensors of all the step's batches, and returns the metrics' means over their samples. A
  /// shard's shape does not tell its share of the samples, so those come as one more tensor.
  capture::Returned step(std::span<AnyTensor> tensors) {
    const AnyTensor shares = is_sharded() ? tensors.back() : AnyTensor();
    if (is_sharded()) tensors = tensors.first(tensors.size() - 1);
    const std::size_t each = tensors.size() / options_.accumulation;
    double samples = 0;
    for (std::size_t first = 0; first < tensors.size(); first += each)
      samples += static_cast<double>(tensors[first].shape()[0]);
    const bool reduces_once = options_.accumulation > 1;
    Gradients gradients;
    std::vector<AnyTensor> means;
    for (std::size_t first = 0; first < tensors.size(); first += each) {
      const double own_share = static_cast<double>(tensors[first].shape()[0]) / samples;
      AnyTensors values = measure(tensors.subspan(first, each));
      const auto shared = [&](const AnyTensor& value) {
        if (!is_sharded()) return value * own_share;
        return value * transfer(select(shares, 0, static_cast<std::int64_t>(first / each)), value.executor());
      };
      gradients += ScalerAccess::backward(scaler_, shared(values[0]), {.skip_reduction = reduces_once});
      const NoGrad no_grad;
      means.resize(values.size());
      for (std::size_t i = 0; i < values.size(); ++i)
        means[i] = first == 0 ? shared(values[i]) : means[i] + shared(values[i]);
    }
    if (reduces_once) kiln::distributed::reduce_gradients(world_, gradients);
    if (options_.max_grad_norm)
      clip_grad_norm(gradients, parameters(parts_.model), *options_.max_grad_norm, 2);
    parts_.optimizer.step(gradients);
    return {std::move(means), nullptr};
  }

  /// Returns the samples that they count for: the mean over the shards.
  double take_batches(std::vector<AnyTensor>& tensors) {
    double samples = 0;
    std::vector<double> shares;
    for (std::int64_t i = 0; i < options_.accumulation; ++i) {
      const AnyTensors batch = parts_.training.next_tensors();
      tensors.insert(tensors.end(), batch.begin(), batch.end());
      const auto whole = static_cast<double>(parts_.training.latest_portion().whole);
      samples += whole;
      shares.push_back(whole * parts_.training.weight());
    }
    if (!is_sharded()) return samples;
    for (double& share : shares) share /= samples;
    tensors.push_back(upload(tensors[0].executor(), {{options_.accumulation}, share_type_}, DType::f64,
                             std::as_bytes(std::span(shares))));
    return samples / parts_.training.shard().count;
  }

  /// Returns false if it was told to stop.
  bool train_until(std::int64_t last) {
    ProgressBar bar(last - journal_.steps,
                    {fmt::format("to step {}/{}", last, total_steps_), "steps", stream_});
    bar.watch("loss", [&] { return journal_.means.read().at(names_[0]); });
    const capture::Body body = [&](std::span<AnyTensor> tensors) { return step(tensors); };
    while (journal_.steps < last) {
      std::vector<AnyTensor> tensors;
      const double samples = take_batches(tensors);
      last_lr_ = parts_.optimizer.lr();
      const capture::Returned returned = options_.capture ? recordings_.call(tensors, body) : body(tensors);
      journal_.means.add(names_, returned.tensors, samples);
      scheduler_.step();
      ++journal_.steps;
      bar.advance();
      if (on_any_rank(world_, options_.should_stop && options_.should_stop())) return false;
    }
    return true;
  }

  std::map<std::string, double> validate(AnyLoader& loader) {
    const Evaluating evaluating(parts_.model);
    Means means;
    loader.seek(0);
    while (loader.epoch() == 0) {
      AnyTensors batch = loader.next_tensors();
      const AnyTensors values = measure(batch);
      means.add(names_, values, static_cast<double>(loader.latest_portion().own));
      flush(values[0].executor());
    }
    return means.over(world_).read();
  }

  void finish_round() {
    Record record{journal_.steps, std::exchange(journal_.means, {}).over(world_).read()};
    record.values["lr"] = last_lr_;
    const std::string prefix = parts_.validation != nullptr ? "val_" : "";
    if (parts_.validation != nullptr) {
      for (const auto& [name, value] : validate(*parts_.validation)) record.values[prefix + name] = value;
    }
    journal_.monitored = prefix + (options_.monitor.empty() ? names_[0] : options_.monitor);
    journal_.history.push_back(record);

    std::string line = fmt::format("step {}", record.step);
    for (const auto& [name, value] : record.values) line += fmt::format("  {} {:.5g}", name, value);
    say(line);
    if (!options_.folder.empty()) on_first_rank(world_, [&] { save_records(); });
  }

  void save_records() const {
    if (rounds_since_best() == 0)
      save_safetensors(options_.folder / "best.safetensors", state_dict(parts_.model), {});
    save_csv(options_.folder / "log.csv", journal_.history);
    save_svg(options_.folder / "loss.svg", journal_.history, {names_[0], "val_" + names_[0]});
  }

  /// A value that is not finite is never the best.
  std::int64_t rounds_since_best() const {
    std::optional<double> best;
    std::int64_t rounds = 0;
    for (const Record& record : journal_.history) {
      ++rounds;
      const auto found = record.values.find(journal_.monitored);
      if (found == record.values.end() || !std::isfinite(found->second)) continue;
      if (best && (options_.maximize ? found->second <= *best : found->second >= *best)) continue;
      best = found->second;
      rounds = 0;
    }
    return rounds;
  }

  const FitParts& parts_;
  const FitOptions& options_;
  const kiln::distributed::World world_;
  /// Null on all ranks but the first.
  std::FILE* const stream_;
  const DType share_type_ = widest_real(parts_.model);
  optim::Scheduler scheduler_;
  optim::GradScaler scaler_;
  const std::int64_t epoch_steps_;
  const std::int64_t total_steps_;
  const std::int64_t round_steps_;
  Journal journal_;
  capture::Recordings recordings_;
  std::vector<std::string> names_;
  double last_lr_ = 0;
};

}  // namespace

FitResult fit(const FitParts& parts, const FitOptions& options) {
  const auto require_positive = [](std::string_view name, std::optional<std::int64_t> value) {
    if (value && (*value < 1 || *value > 1 << 30))
      fail("fit: expected {} from 1 to 2^30, got {}", name, *value);
  };
  require_positive("epochs", options.epochs);
  require_positive("steps", options.steps);
  require_positive("validate_every", options.validate_every);
  require_positive("accumulation", options.accumulation);
  require_positive("patience", options.patience);
  if (parts.validation == &parts.training) fail("fit: validation needs a loader of its own");
  const RatesKeeper rates(parts.optimizer);
  try {
    FitResult result = Trainer(parts, options).run();
    rates.restore();
    return result;
  } catch (...) {
    rates.restore();
    throw;
  }
}

}  // namespace kiln::detail
