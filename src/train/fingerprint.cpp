#include "train/fingerprint.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "nn/tracking.hpp"
#include "optim/optimizer_access.hpp"
#include "train/history_text.hpp"
#include "train/metric_names.hpp"
#include "train/stepper.hpp"

namespace kiln::detail {
namespace {

std::string text_of(const auto& value) { return fmt::format("{}", value); }

template <class T>
std::string text_of(const std::optional<T>& value) {
  return value ? text_of(*value) : "none";
}

std::string digest(const std::string& text) { return fmt::format("#{:016x}", stable_hash(text)); }

std::string in_group(std::string_view option, std::size_t group) {
  return fmt::format("{} of group {}", option, group);
}

Notes fixed_settings(const FitCall& call) {
  const AnyLoader::Plan& plan = call.parts.training.plan();
  std::string shapes;
  for (const NamedCell& named : cells_of(call.parts))
    shapes += fmt::format("{} {}\n", named.name, named.cell.value().shape());
  Notes settings{{"list of parameters and buffers", digest(shapes)},
                 {"number of training samples", text_of(plan.samples)},
                 {"batch_size", text_of(plan.batch_size)},
                 {"shuffle", text_of(plan.shuffle)},
                 {"drop_last", text_of(plan.drop_last)},
                 {"accumulation", text_of(call.options.accumulation)},
                 {"schedule", call.options.schedule ? "given" : "none"},
                 {"config", '"' + as_utf8(call.options.config) + '"'}};
  if (plan.seed) settings["loader's seed"] = text_of(*plan.seed);
  for (std::size_t group = 0; group < call.rates.size(); ++group) {
    const optim::Description& about = OptimizerAccess::description(call.parts.optimizer, group);
    settings["optimizer"] = about.name;
    for (const auto& [name, value] : about.options()) settings[in_group(name, group)] = text_of(value);
  }
  return settings;
}

Notes judging_settings(const FitCall& call) {
  const AnyLoader* const validation = call.parts.validation;
  return {{"number of validation samples", text_of(validation != nullptr ? validation->plan().samples : 0)},
          {"monitor", '"' + as_utf8(call.options.monitor) + '"'},
          {"maximize", text_of(maximizes(call.options))}};
}

Notes stage_settings(const FitCall& call) {
  std::string trained;
  for (const NamedCell& named : cells_of(call.parts)) trained += is_tracked(named.cell.value()) ? '1' : '0';
  Notes settings{{"set of frozen parameters", digest(trained)},
                 {"max_grad_norm", text_of(call.options.max_grad_norm)}};
  for (std::size_t group = 0; group < call.rates.size(); ++group)
    settings[in_group("lr", group)] = text_of(call.rates[group]);
  // A longer run usually stretches its schedule, so the keys hold the length and match only if it is equal.
  constexpr std::int64_t intervals = 8;
  for (std::int64_t i = 0; i <= intervals && call.options.schedule; ++i) {
    const std::int64_t step =
        (call.total_steps - 1) / intervals * i + (call.total_steps - 1) % intervals * i / intervals;
    settings[fmt::format("schedule's factor at step {} of {}", step, call.total_steps)] =
        fmt::format("{:.6g}", call.options.schedule(step));
  }
  return settings;
}

Notes incidental_settings(const FitCall& call) {
  std::string types;
  for (const Inventory::Module& module : call.parts.model.modules) types += module.type_signature;
  return {{"autocast", text_of(call.options.autocast)}, {"list of layers", digest(types)}};
}

/// Sketches the first elements of each parameter, which any training or another seed changes.
Sketch sketch_weights(const FitParts& parts) {
  constexpr std::int64_t most_elements = 1024;
  const NoGrad no_grad;
  Sketch sketch;
  for (const NamedCell& named : cells_of(parts)) {
    const AnyTensor value = named.cell.value();
    if (named.is_parameter && !value.is_encoded())
      sketch.add(download(slice(reshape(value, {value.shape().numel()}), 0, 0, most_elements, 1)));
  }
  return sketch;
}

/// Describes the first setting that differs, or returns an empty string.
std::string difference(const Notes& saved, const Notes& present) {
  for (const auto& [name, value] : present) {
    const auto found = saved.find(name);
    if (found == saved.end() || found->second == value) continue;
    return value.starts_with('#') ? fmt::format("its {} differs", name)
                                  : fmt::format("its {} is {}, not {}", name, found->second, value);
  }
  return {};
}

void refuse_if(bool is_other, std::string_view reason) {
  if (is_other)
    fail("it holds another run: {}. Give this run a folder of its own, or remove that one", reason);
}

void require_same(const Notes& saved, const Notes& present) {
  const std::string found = difference(saved, present);
  refuse_if(!found.empty(), found);
}

/// Kiln 0.1 saved no fingerprint, but its other parts show the optimizer's options and the first rates.
SavedState fingerprint_from_parts(const std::map<std::string, SavedState>& checkpoint, std::size_t groups) {
  SavedState state;
  for (std::size_t group = 0; group < groups; ++group) {
    for (const auto& [name, text] :
         notes_under(checkpoint.at("optimizer").notes, fmt::format("group.{}.", group)))
      state.notes["fixed." + in_group(name, group)] = text;
  }
  for (const auto& [group, text] : notes_under(checkpoint.at("scheduler").notes, "base_lr."))
    state.notes["stage.0.lr of group " + group] = text;
  return state;
}

}  // namespace

Fingerprint::Fingerprint(const FitCall& call)
    : parts_(call.parts),
      record_{fixed_settings(call),
              judging_settings(call),
              {stage_settings(call)},
              incidental_settings(call),
              DataSketch::of(parts_.training),
              parts_.validation != nullptr ? DataSketch::of(*parts_.validation) : DataSketch(),
              sketch_weights(parts_),
              {}} {}

Fingerprint::Fingerprint(const FitCall& call, const std::map<std::string, SavedState>& checkpoint,
                         Progress progress)
    : parts_(call.parts) {
  const bool has_fingerprint = checkpoint.contains("run");
  refuse_if(!has_fingerprint && !(checkpoint.contains("optimizer") && checkpoint.contains("scheduler")),
            "its checkpoint lacks parts");
  prepare_load(has_fingerprint ? checkpoint.at("run")
                               : fingerprint_from_parts(checkpoint, call.rates.size()))();
  refuse_if(record_.stages.empty(), "its checkpoint has no learning rate");

  const Notes fixed = fixed_settings(call);
  require_same(record_.fixed, fixed);
  refuse_if(!record_.training.describes(parts_.training), "its training data differ");
  const Notes judging = judging_settings(call);
  if (progress.has_rounds) {
    require_same(record_.judging, judging);
    refuse_if(parts_.validation != nullptr && !record_.validation.describes(*parts_.validation),
              "its validation data differ");
  }

  const Sketch weights = sketch_weights(parts_);
  const Notes stage = stage_settings(call);
  const Notes incidental = incidental_settings(call);
  is_continued_ = record_.saved_weights == weights;
  if (!progress.has_work_left) {
    // A rerun of a multi-stage program passes through the stages that have already ended.
    const auto is_same = [&](const Notes& saved) { return difference(saved, stage).empty(); };
    if (std::ranges::none_of(record_.stages, is_same)) require_same(record_.stages.back(), stage);
    require_same(record_.incidental, incidental);
    refuse_if(!is_continued_ && record_.first_weights && !record_.first_weights->resembles(weights),
              "it has ended, and it started from other weights");
    return;
  }

  if (!is_continued_ && record_.best_weights == weights) {
    fail(
        "the model has been given the run's best weights, but the run would go on from its last ones; give "
        "this stage a folder of its own, or leave the loading to fit");
  }
  if (!is_continued_) require_same(record_.stages.back(), stage);
  if (record_.stages.back() != stage) record_.stages.push_back(stage);
  record_.fixed = fixed;
  record_.judging = judging;
  record_.incidental = incidental;
  if (!has_fingerprint) record_.training = DataSketch::of(parts_.training);
  if (!has_fingerprint || !progress.has_rounds)
    record_.validation = parts_.validation != nullptr ? DataSketch::of(*parts_.validation) : DataSketch();
}

void Fingerprint::note_best() { record_.best_weights = sketch_weights(parts_); }

SavedState Fingerprint::save() const {
  SavedState state;
  const auto note_all = [&](const std::string& prefix, const Notes& settings) {
    for (const auto& [name, value] : settings) state.notes[prefix + name] = value;
  };
  note_all("fixed.", record_.fixed);
  note_all("judging.", record_.judging);
  note_all("incidental.", record_.incidental);
  for (std::size_t i = 0; i < record_.stages.size(); ++i)
    note_all(fmt::format("stage.{}.", i), record_.stages[i]);
  record_.training.save(state, "training.");
  record_.validation.save(state, "validation.");
  if (record_.first_weights) record_.first_weights->save(state, "first_weights.");
  if (record_.best_weights) record_.best_weights->save(state, "best_weights.");
  sketch_weights(parts_).save(state, "saved_weights.");
  return state;
}

Commit Fingerprint::prepare_load(const SavedState& state) {
  Record loaded{notes_under(state.notes, "fixed."),
                notes_under(state.notes, "judging."),
                {},
                notes_under(state.notes, "incidental."),
                DataSketch::load(state, "training."),
                DataSketch::load(state, "validation."),
                Sketch::load(state, "first_weights."),
                Sketch::load(state, "saved_weights."),
                Sketch::load(state, "best_weights.")};
  while (true) {
    Notes stage = notes_under(state.notes, fmt::format("stage.{}.", loaded.stages.size()));
    if (stage.empty()) break;
    loaded.stages.push_back(std::move(stage));
  }
  return [this, loaded] { record_ = loaded; };
}

}  // namespace kiln::detail
