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
  /// Those of the optimizer's groups, before a schedule's factor.
  std::vector<double> rates;
};

/// What tells a run from another, so that `fit` goes on only from its own checkpoint. The device, the number
/// of ranks and the length of the run are no part of it.
class Fingerprint final : public Resumable {
 public:
  /// How far the run in a checkpoint has come.
  struct Progress {
    bool has_rounds;
    /// Whether the call would train or validate after loading it.
    bool has_work_left;
  };

  /// That of a new run.
  explicit Fingerprint(const FitCall& call);
  /// That of the run whose checkpoint has these parts, once the call has joined it. An `Error` names the
  /// difference if the call is of another run.
  Fingerprint(const FitCall& call, const std::map<std::string, SavedState>& checkpoint, Progress progress);
  Fingerprint(const Fingerprint&) = delete;
  Fingerprint& operator=(const Fingerprint&) = delete;
  ~Fingerprint() = default;

  /// Whether the model had the checkpoint's weights already, as in a program that calls `fit` again. Such a
  /// call may begin a new stage.
  bool is_continued() const { return is_continued_; }

  std::string_view kind() const override { return "run"; }
  SavedState save() const override;
  Commit prepare_load(const SavedState& state) override;

 private:
  /// Each setting is text under its description. One that only one side has is not compared.
  struct Record {
    /// What stays the same throughout a run.
    Notes fixed;
    /// What makes the rounds comparable, and so may change until the first has ended.
    Notes judging;
    /// The rates and the like of each stage, with the present one last.
    std::vector<Notes> stages;
    /// What may differ when a run goes on, but shows that a finished one is not what the call asks for.
    Notes incidental;
    DataSketch training;
    DataSketch validation;
    std::optional<Sketch> first_weights;
    std::optional<Sketch> saved_weights;
  };

  const FitParts& parts_;
  Record record_;
  bool is_continued_ = false;
};

}  // namespace kiln::detail
