#pragma once

#include <span>
#include <string>
#include <vector>

#include "kiln/distributed/world.hpp"
#include "kiln/tensor/saved_state.hpp"
#include "kiln/train/history.hpp"

namespace kiln::detail {

/// Weighted means of metrics. They are summed on the device, so that a step need not wait for it.
class Means {
 public:
  void add(const std::vector<std::string>& names, std::span<const AnyTensor> values, double weight);

  /// Waits for the device.
  std::map<std::string, double> read() const;

  /// Those of all ranks together.
  Means over(const kiln::distributed::World& world) const;

 private:
  friend class Journal;

  struct Sum {
    /// What a checkpoint brought.
    double earlier = 0;
    /// Includes that.
    AnyTensor running = {};
    double weight = 0;

    double total() const;
  };

  std::map<std::string, Sum> sums_;
};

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

  std::int64_t steps = 0;
  History history;
  /// Of the present round.
  Means means;
  /// The key in the history that decides which round is best. Empty before the first has ended.
  std::string monitored;
};

}  // namespace kiln::detail
