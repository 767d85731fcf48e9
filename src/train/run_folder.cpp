#include "train/run_folder.hpp"

#include <system_error>

#include "core/error_context.hpp"
#include "core/hash.hpp"
#include "io/checkpoint_parts.hpp"
#include "kiln/io/safetensors.hpp"
#include "platform/atomic_file.hpp"
#include "platform/mapped_file.hpp"
#include "train/history_text.hpp"
#include "train/metric_names.hpp"

namespace kiln::detail {
namespace {

namespace fs = std::filesystem;

constexpr const char* best_name = "best.safetensors";
constexpr const char* log_name = "log.csv";
constexpr const char* chart_name = "loss.svg";
constexpr const char* report_names[] = {best_name, log_name, chart_name};
/// The stamp of the best weights is in their metadata, since they may be too large to read again.
constexpr const char* stamp_key = "kiln.step";

std::string stamp_of(std::string_view text) { return fmt::format("{:016x}", stable_hash(text)); }

FileLock lock_folder(const fs::path& folder) {
  return in_context(about_file("fit", folder), [&] {
    std::error_code error;
    create_directories(folder, error);
    if (error) fail("cannot make the folder: {}", error.message());
    return FileLock(folder / ".kiln-fit.lock", FileLock::IfHeld::give_up);
  });
}

}  // namespace

fs::path RunFolder::checkpoint_in(const fs::path& folder) { return folder / "checkpoint.safetensors"; }

RunFolder::RunFolder(fs::path folder, const Inventory& model, const Journal& journal, bool maximizes)
    : folder_(std::move(folder)),
      model_(model),
      journal_(journal),
      maximizes_(maximizes),
      lock_(lock_folder(folder_)) {
  const std::string subject = about_file("fit", folder_);
  if (!lock_)
    fail("{}: another run is using the folder; wait for it, or give this run a folder of its own", subject);
  // Any run may replace an empty log, since a run that is killed in its first round leaves one.
  stamps_[log_name] = stamp_of(csv_text({}));

  std::error_code ignored;
  if (!exists(checkpoint_in(folder_), ignored)) return;
  checkpoint_ = read_checkpoint_notes("fit", checkpoint_in(folder_));
  if (!checkpoint_->contains("trainer"))
    fail("{}: its checkpoint was not written by fit; give this run a folder of its own", subject);
  if (checkpoint_->contains("folder")) {
    prepare_load(checkpoint_->at("folder"))();
    return;
  }
  // An older Kiln's checkpoint has no stamps, so the reports on disk count as this run's.
  for (const char* const name : report_names) {
    if (const auto stamp = stamp_on_disk(name)) earlier_stamps_[name] = *stamp;
  }
}

std::optional<std::string> RunFolder::stamp_on_disk(const std::string& name) const {
  std::error_code ignored;
  if (!exists(folder_ / name, ignored)) return std::nullopt;
  try {
    if (name != best_name) return stamp_of(MappedFile(folder_ / name).bytes());
    return io::SafetensorsFile(folder_ / name).metadata()[stamp_key];
  } catch (const Error&) {
    return "unreadable";
  }
}

bool RunFolder::is_foreign(const std::string& name) const {
  const std::optional<std::string> stamp = stamp_on_disk(name);
  const auto is_in = [&](const Notes& stamps) { return stamps.contains(name) && stamps.at(name) == stamp; };
  return stamp && !is_in(stamps_) && !is_in(earlier_stamps_);
}

void RunFolder::require_own(const std::string& name) const {
  if (is_foreign(name)) {
    fail("{}: this run did not write the file, and would replace it; move it away, or choose another folder",
         about_file("fit", folder_ / name));
  }
}

void RunFolder::begin_writing() const {
  const auto try_out = [](const fs::path& path) {
    in_context(about_file("fit", path), [&] { AtomicFile{path}; });
  };
  try_out(checkpoint_in(folder_));
  for (const char* const name : report_names) {
    require_own(name);
    try_out(folder_ / name);
  }
  if (!checkpoint_) write_atomically("fit", folder_ / log_name, csv_text({}));
}

std::vector<RunFolder::Report> RunFolder::reports() const {
  const History& history = journal_.history;
  if (history.empty()) return {};
  std::vector<Report> reports;
  if (history.back().step == journal_.steps && journal_.rounds_since_best(maximizes_) == 0) {
    const std::string stamp = std::to_string(journal_.steps);
    reports.push_back({best_name, stamp, [this, stamp](const fs::path& path) {
                         save_safetensors(path, state_dict(model_), {.metadata = {{stamp_key, stamp}}});
                       }});
  }
  const auto add_text = [&](const char* name, const std::string& text) {
    reports.push_back(
        {name, stamp_of(text), [text](const fs::path& path) { write_atomically("fit", path, text); }});
  };
  add_text(log_name, csv_text(history));
  add_text(chart_name, svg_text(history, {journal_.loss, validation_prefix + journal_.loss}));
  return reports;
}

void RunFolder::write(std::vector<CheckpointPart> parts) {
  const std::vector<Report> due = reports();
  for (const Report& report : due) {
    const std::optional<std::string> stamp = stamp_on_disk(report.name);
    if (stamp && !is_foreign(report.name)) earlier_stamps_[report.name] = *stamp;
    stamps_[report.name] = report.stamp;
  }
  parts.emplace_back(this);
  save_checkpoint(checkpoint_in(folder_), parts);
  for (const Report& report : due) {
    if (stamp_on_disk(report.name) == report.stamp) continue;
    require_own(report.name);
    report.write(folder_ / report.name);
  }
}

void RunFolder::complete() const {
  for (const Report& report : reports()) {
    const bool was_due = stamps_.contains(report.name) && stamps_.at(report.name) == report.stamp;
    if (was_due && stamp_on_disk(report.name) != report.stamp && !is_foreign(report.name))
      report.write(folder_ / report.name);
  }
}

SavedState RunFolder::save() const {
  SavedState state;
  for (const auto& [name, stamp] : earlier_stamps_) state.notes["earlier." + name] = stamp;
  for (const auto& [name, stamp] : stamps_) state.notes["stamp." + name] = stamp;
  return state;
}

Commit RunFolder::prepare_load(const SavedState& state) {
  return [this, notes = state.notes] {
    earlier_stamps_ = notes_under(notes, "earlier.");
    stamps_ = notes_under(notes, "stamp.");
  };
}

}  // namespace kiln::detail
