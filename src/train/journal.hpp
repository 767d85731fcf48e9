#pragma once

#include <optional>
#include <string>

#include "kiln/tensor/saved_state.hpp"
#include "kiln/train/history.hpp"
#include "train/means.hpp"

namespace kiln::detail {

/// How far a run has come.
class Journal final : public Resumable {
 public:
  Journal() = default;
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;
  ~Journal() = default;

  std::string_view kind() const override { return "trainer"; }
  SavedState save() const override;
  Commit prepare_load(const SavedState& state) override;

  /// How many rounds have ended since the best one. A value that is not finite is never the best.
  std::int64_t rounds_since_best(bool maximizes) const;

  std::int64_t steps = 0;
  History history;
  /// The training metrics of the current round so far.
  Means means;
  /// The name of the function's first metric.
  std::string loss;
  /// The key in the history that decides which round is best. Empty until the first round has ended.
  std::string monitored;
  /// Set between a round's last step and the end of its validation: the learning rate of that step.
  std::optional<double> unvalidated_lr;
};

}  // namespace kiln::detail
