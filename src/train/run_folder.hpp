#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "io/file_lock.hpp"
#include "kiln/io/checkpoint.hpp"
#include "train/journal.hpp"

namespace kiln::detail {

/// The folder of a run, which it has to itself while this object lives.
///
/// The checkpoint is the run. The best weights, the log and the chart are reports, which are written after
/// it, and which it knows by their stamps. So a report that a kill left behind the checkpoint can be written
/// again, and a file that the run did not write is never replaced.
class RunFolder final : public Resumable {
 public:
  static std::filesystem::path checkpoint_in(const std::filesystem::path& folder);

  /// Makes the folder, and locks it.
  RunFolder(std::filesystem::path folder, const Inventory& model, const Journal& journal, bool maximizes);
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  ~RunFolder() = default;

  /// The notes of the checkpoint's parts, if there is one.
  const std::optional<std::map<std::string, SavedState>>& checkpoint() const { return checkpoint_; }

  /// Throws unless the run may write all its files, so that a refusal costs no training. A new run starts its
  /// log.
  void begin_writing() const;

  /// Writes the checkpoint, and then the reports.
  void write(std::vector<CheckpointPart> parts);
  /// Writes the reports that a kill kept the loaded checkpoint from writing.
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
  /// Nothing if there is no such file.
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
