#include "kiln/train/trainer.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/arithmetic.hpp"
#include "core/error_context.hpp"
#include "distributed/checked_link.hpp"
#include "distributed/group.hpp"
#include "kiln/distributed/checkpoint.hpp"
#include "kiln/distributed/collectives.hpp"
#include "kiln/ops/elementwise.hpp"
#include "kiln/train/progress_bar.hpp"
#include "ops/along_axis.hpp"
#include "optim/optimizer_access.hpp"
#include "train/fingerprint.hpp"
#include "train/journal.hpp"
#include "train/metric_names.hpp"
#include "train/run_folder.hpp"
#include "train/stepper.hpp"

namespace kiln::detail {
namespace {

using End = FitResult::End;
using kiln::distributed::on_any_rank;
using kiln::distributed::on_first_rank;

/// Puts a model into evaluation mode without gradients, and restores each of its modes afterwards.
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

/// The names of the cells that hold a NaN or an infinity. Waits for the device.
std::set<std::string> not_finite(const std::vector<NamedCell>& cells) {
  const NoGrad no_grad;
  std::vector<std::pair<std::string, AnyTensor>> checks;
  for (const NamedCell& named : cells) {
    const AnyTensor value = named.cell.value();
    if (is_floating(value.dtype()) && !value.is_encoded())
      checks.emplace_back(named.name, cast(all(isfinite(value), {}, false), DType::i64));
  }
  std::set<std::string> names;
  for (const auto& [name, is_finite] : checks) {
    if (read_size(is_finite) == 0) names.insert(name);
  }
  return names;
}

/// The learning rates that a run starts from. Only a scheduled run undoes an earlier schedule's factor.
std::vector<double> first_rates(const optim::Optimizer& optimizer, bool has_schedule) {
  std::vector<double> rates(optimizer.group_count());
  for (std::size_t group = 0; group < rates.size(); ++group) {
    const std::optional<double> base = OptimizerAccess::base_lr(optimizer, group);
    rates[group] = has_schedule && base ? *base : optimizer.lr(group);
  }
  return rates;
}

class Trainer {
 public:
  Trainer(const FitParts& parts, const FitOptions& options)
      : parts_(parts),
        options_(options),
        world_(distributed::world_of(parts.model)),
        stream_(world_.rank() == 0 ? options.stream : nullptr),
        epoch_steps_(ceil_div(parts.training.size(), options.accumulation)),
        total_steps_(options.steps.value_or(options.epochs * epoch_steps_)),
        round_steps_(options.validate_every.value_or(epoch_steps_)),
        stepper_(parts, options, world_) {}

  FitResult run() {
    const FitCall call{parts_, options_, total_steps_,
                       first_rates(parts_.optimizer, static_cast<bool>(options_.schedule))};
    if (options_.schedule) scheduler_.emplace(parts_.optimizer, options_.schedule);
    // A fixed seed makes validation the same in every run, so that runs can be compared.
    if (parts_.validation != nullptr) parts_.validation->default_seed_to(0);
    const bool resumes = has_folder() && open_folder(call);
    if (!resumes && !options_.steps) parts_.training.begin_loop();
    const std::int64_t first_step = journal_.steps;
    not_finite_at_first_ = not_finite(cells_);

    if (journal_.unvalidated_lr) finish_round();
    bool is_interrupted = false;
    while (!is_interrupted && has_work_left(journal_)) {
      const std::int64_t last = std::min(round_up(journal_.steps + 1, round_steps_), total_steps_);
      is_interrupted = !train_until(last);
      if (has_folder() || is_interrupted || last == total_steps_) require_finite_weights();
      if (journal_.steps < last) {
        save();
      } else {
        finish_round();
      }
    }
    const End end = journal_.steps >= total_steps_ ? End::finished
                    : is_interrupted               ? End::interrupted
                                                   : End::stopped_early;
    return {end, journal_.steps, journal_.history, first_step};
  }

 private:
  bool has_folder() const { return !options_.folder.empty(); }

  bool has_work_left(const Journal& journal) const {
    const bool is_patient = !options_.patience || journal.rounds_since_best(maximizes_) < *options_.patience;
    return journal.unvalidated_lr || (journal.steps < total_steps_ && is_patient);
  }

  std::vector<CheckpointPart> state_parts() {
    std::vector<CheckpointPart> parts{parts_.model, &parts_.optimizer, &stepper_.scaler(), &parts_.training,
                                      &journal_};
    if (scheduler_) parts.emplace_back(&*scheduler_);
    return parts;
  }

  /// Runs on rank 0. Nothing is loaded or written until the folder has proved to be this run's.
  void claim_folder(const FitCall& call) {
    folder_.emplace(options_.folder, parts_.model, journal_, maximizes_);
    Journal saved;
    if (const auto& checkpoint = folder_->checkpoint()) {
      in_context(about_file("fit", options_.folder), [&] {
        saved.prepare_load(checkpoint->at("trainer"))();
        fingerprint_.emplace(call, *checkpoint,
                             Fingerprint::Progress{!saved.history.empty(), has_work_left(saved)});
      });
    }
    if (has_work_left(saved)) folder_->begin_writing();
    if (!fingerprint_) fingerprint_.emplace(call);
  }

  /// Returns whether it has loaded a checkpoint.
  bool open_folder(const FitCall& call) {
    on_first_rank(world_, [&] { claim_folder(call); });
    if (!on_any_rank(world_, folder_ && folder_->checkpoint())) return false;
    const std::filesystem::path path = RunFolder::checkpoint_in(options_.folder);
    distributed::load_checkpoint(world_, path, state_parts());
    leave_means_to_first_rank();
    // The call's learning rates replace the checkpoint's if the model already had the checkpoint's weights,
    // or if the call is an earlier stage than the checkpoint's.
    if (on_any_rank(world_, fingerprint_ && fingerprint_->is_continued()) || journal_.steps > total_steps_)
      set_rates(call.rates);
    on_first_rank(world_, [&] { folder_->complete(); });
    say(has_work_left(journal_)
            ? fmt::format("going on from step {} of {}", journal_.steps, path.string())
            : fmt::format("the run in {} has already ended, at step {}", path.string(), journal_.steps));
    return true;
  }

  void set_rates(const std::vector<double>& rates) {
    for (std::size_t group = 0; group < rates.size(); ++group) {
      if (scheduler_) {
        OptimizerAccess::schedule_lr(parts_.optimizer, group, rates[group],
                                     options_.schedule(journal_.steps));
      } else {
        parts_.optimizer.set_lr(rates[group], group);
      }
    }
  }

  /// A mid-round checkpoint holds the sums of all ranks, so only rank 0 may keep them.
  void leave_means_to_first_rank() {
    if (world_.rank() != 0) journal_.means = journal_.means.emptied();
  }

  void save() {
    if (!has_folder()) return;
    journal_.means = journal_.means.over(world_);
    on_first_rank(world_, [&] {
      std::vector<CheckpointPart> parts = state_parts();
      parts.emplace_back(&*fingerprint_);
      folder_->write(std::move(parts));
    });
    leave_means_to_first_rank();
  }

  void say(const std::string& line) const {
    if (stream_ == nullptr) return;
    std::fprintf(stream_, "%s\n", line.c_str());
    std::fflush(stream_);
  }

  [[noreturn]] void refuse_divergence(const std::string& symptom) const {
    fail("fit: by step {}, {}; look for NaN in the data, lower the rate or set max_grad_norm{}",
         journal_.steps, symptom, has_folder() ? ". The folder is as the last round left it" : "");
  }

  /// A step checks only its loss, so a non-finite gradient can still reach the weights.
  void require_finite_weights() const {
    std::set<std::string> names = not_finite(cells_);
    for (const std::string& name : not_finite_at_first_) names.erase(name);
    if (on_any_rank(world_, !names.empty()))
      refuse_divergence(names.empty() ? "a buffer of another rank is no longer finite"
                                      : fmt::format("'{}' is no longer finite", *names.begin()));
  }

  /// Returns false if `should_stop` interrupted it.
  bool train_until(std::int64_t last) {
    ProgressBar bar(last - journal_.steps,
                    {fmt::format("to step {}/{}", last, total_steps_), "steps", stream_});
    bar.watch("loss", [&] { return journal_.means.read().at(journal_.loss); });
    while (journal_.steps < last) {
      stepper_.train(journal_.means);
      journal_.loss = stepper_.loss_name();
      if (++journal_.steps == last) journal_.unvalidated_lr = parts_.optimizer.lr();
      if (scheduler_) scheduler_->step();
      bar.advance();
      if (on_any_rank(world_, options_.should_stop && options_.should_stop())) return false;
    }
    return true;
  }

  /// The round's training means. A few skipped steps are tolerated as bad batches; a majority is divergence.
  Record record_training() const {
    Record record{journal_.steps, journal_.means.over(world_).read()};
    record.values[lr_key] = *journal_.unvalidated_lr;
    const Record previous = journal_.history.empty() ? Record() : journal_.history.back();
    const auto steps = static_cast<double>(record.step - previous.step);
    const double skipped = record.values[skipped_key] = std::round(record.values[skipped_key] * steps);
    if (!(skipped > 0)) record.values.erase(skipped_key);
    if (2 * skipped > steps && (skipped > 1 || previous.values.contains(skipped_key)))
      refuse_divergence(fmt::format("the loss was not finite in {} of the round's {} steps", skipped, steps));
    return record;
  }

  std::map<std::string, double> validate(AnyLoader& loader) {
    const Evaluating evaluating(parts_.model);
    Means means;
    distributed::fail_together(distributed::wire_of(world_), "fit", [&] {
      loader.seek(0);
      while (loader.epoch() == 0) stepper_.validate(loader, means);
      // Reading waits for the device, so that its errors surface inside `fail_together`.
      means.read();
    });
    return means.over(world_).read();
  }

  void finish_round() {
    Record record = record_training();
    const std::string prefix = parts_.validation != nullptr ? validation_prefix : "";
    if (parts_.validation != nullptr) {
      try {
        for (const auto& [name, value] : validate(*parts_.validation)) record.values[prefix + name] = value;
      } catch (...) {
        // The round's training is kept, and the next call begins with its validation.
        save();
        throw;
      }
    }
    journal_.monitored = prefix + (options_.monitor.empty() ? journal_.loss : options_.monitor);
    journal_.history.push_back(record);
    journal_.means = {};
    journal_.unvalidated_lr.reset();

    std::string line = fmt::format("step {}", record.step);
    for (const auto& [name, value] : record.values) line += fmt::format("  {} {:.5g}", name, value);
    say(line);
    if (fingerprint_ && journal_.rounds_since_best(maximizes_) == 0) fingerprint_->note_best();
    save();
  }

  const FitParts& parts_;
  const FitOptions& options_;
  const kiln::distributed::World world_;
  std::FILE* const stream_;
  const std::int64_t epoch_steps_;
  const std::int64_t total_steps_;
  const std::int64_t round_steps_;
  const bool maximizes_ = maximizes(options_);
  const std::vector<NamedCell> cells_ = cells_of(parts_);
  /// Cells that were non-finite before training, such as a mask of infinities, and so are not checked.
  std::set<std::string> not_finite_at_first_;
  Stepper stepper_;
  std::optional<optim::Scheduler> scheduler_;
  Journal journal_;
  /// Only rank 0 has a folder and a fingerprint.
  std::optional<RunFolder> folder_;
  std::optional<Fingerprint> fingerprint_;
};

/// Removes the schedule's last factor from the learning rates, so that the optimizer can be used without it.
void end_schedule(optim::Optimizer& optimizer, const FitOptions& options) {
  if (!options.schedule) return;
  const std::vector<double> rates = first_rates(optimizer, /*has_schedule=*/true);
  for (std::size_t group = 0; group < rates.size(); ++group) optimizer.set_lr(rates[group], group);
}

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
  try {
    FitResult result = Trainer(parts, options).run();
    end_schedule(parts.optimizer, options);
    return result;
  } catch (...) {
    end_schedule(parts.optimizer, options);
    throw;
  }
}

}  // namespace kiln::detail
