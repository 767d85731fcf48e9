#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kiln/io/checkpoint.hpp"
#include "platform/file_lock.hpp"
#include "train/journal.hpp"

namespace kiln::detail {

/// A run's folder, which is locked while this object lives.
///
/// The checkpoint is the source of truth. The best weights, the log and the chart are reports, written after
/// it. The checkpoint stores a stamp (a hash or a step) of each, so a report left stale by a kill can be
/// rewritten, and a file that the run did not write is never replaced.
class RunFolder final : public Resumable {
 public:
  static std::filesystem::path checkpoint_in(const std::filesystem::path& folder);

  RunFolder(std::filesystem::path folder, const Inventory& model, const Journal& journal, bool maximizes);
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  ~RunFolder() = default;

  /// The notes of each part of the checkpoint, if the folder has a checkpoint.
  const std::optional<std::map<std::string, SavedState>>& checkpoint() const { return checkpoint_; }

  /// Throws unless the run may write all its files, so that it fails before training. Starts a new run's log.
  void begin_writing() const;

  /// Writes the checkpoint, and then the reports.
  void write(std::vector<CheckpointPart> parts);
  /// Writes the reports that are stale because the run was killed after saving the loaded checkpoint.
  void complete() const;

  std::string_view kind() const override { return "folder"; }
  SavedState save() const override;
  Commit prepare_load(const SavedState& state) override;

 private:
  struct Report {
    std::string name;
    std::string stamp;
    std::function<void(const std::filesystem::path&)> write;
  };

  std::vector<Report> reports() const;
  /// Returns `nullopt` if the file does not exist.
  std::optional<std::string> stamp_on_disk(const std::string& name) const;
  bool is_foreign(const std::string& name) const;
  void require_own(const std::string& name) const;

  std::filesystem::path folder_;
  const Inventory& model_;
  const Journal& journal_;
  bool maximizes_;
  FileLock lock_;
  std::optional<std::map<std::string, SavedState>> checkpoint_;
  /// For each report, its stamps before and after the latest checkpoint.
  std::map<std::string, std::string> earlier_stamps_;
  std::map<std::string, std::string> stamps_;
};

}  // namespace kiln::detail
