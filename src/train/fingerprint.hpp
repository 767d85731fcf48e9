#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "io/checkpoint_parts.hpp"
#include "kiln/train/trainer.hpp"
#include "train/sketch.hpp"

namespace kiln::detail {

/// A call of `fit`, before it has loaded or trained anything.
struct FitCall {
  const FitParts& parts;
  const FitOptions& options;
  std::int64_t total_steps;
  /// The learning rates of the optimizer's groups, before a schedule's factor.
  std::vector<double> rates;
};

/// Identifies a run, so that `fit` resumes only from its own checkpoint. The device, the number of ranks and
/// the length of the run are not part of the fingerprint.
class Fingerprint final : public Resumable {
 public:
  /// How far the run in a checkpoint has come.
  struct Progress {
    bool has_rounds;
    /// Whether the call would train or validate after loading it.
    bool has_work_left;
  };

  explicit Fingerprint(const FitCall& call);
  /// Loads the fingerprint from a checkpoint's parts, and updates it for the call. If the call belongs to
  /// another run, an `Error` names the difference.
  Fingerprint(const FitCall& call, const std::map<std::string, SavedState>& checkpoint, Progress progress);
  Fingerprint(const Fingerprint&) = delete;
  Fingerprint& operator=(const Fingerprint&) = delete;
  ~Fingerprint() = default;

  /// Whether the model had the checkpoint's weights already, as in a program that calls `fit` again. Such a
  /// call may begin a new stage.
  bool is_continued() const { return is_continued_; }

  /// Notes that the model's weights are the run's best so far.
  void note_best();

  std::string_view kind() const override { return "run"; }
  SavedState save() const override;
  Commit prepare_load(const SavedState& state) override;

 private:
  /// Each setting is stored as text under its description. A setting that only one side has is not compared.
  struct Record {
    /// Settings that stay the same throughout a run.
    Notes fixed;
    /// Settings that make the rounds comparable, and so may change only until the first round has ended.
    Notes judging;
    /// The learning rates, clipping and frozen set of each training stage, with the current stage last.
    std::vector<Notes> stages;
    /// Settings that may change when a run resumes, but must match if the run has already finished.
    Notes incidental;
    DataSketch training;
    DataSketch validation;
    std::optional<Sketch> first_weights;
    std::optional<Sketch> saved_weights;
    std::optional<Sketch> best_weights = {};
  };

  const FitParts& parts_;
  Record record_;
  bool is_continued_ = false;
};

}  // namespace kiln::detail
