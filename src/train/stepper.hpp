#pragma once

#include <span>
#include <string>
#include <vector>

#include "kiln/distributed/world.hpp"
#include "kiln/optim/grad_scaler.hpp"
#include "kiln/train/trainer.hpp"
#include "train/means.hpp"

namespace kiln::detail {

/// A parameter or a buffer, with the name that errors give it.
struct NamedCell {
  std::string name;
  AnyCell cell;
  bool is_parameter;
};

/// The model's cells, and the parameters that only the optimizer has.
std::vector<NamedCell> cells_of(const FitParts& parts);

/// Runs the user's function on batches, and steps the optimizer. It never waits for the device.
class Stepper {
 public:
  Stepper(const FitParts& parts, const FitOptions& options, const kiln::distributed::World& world);

  /// Runs one step on the training loader's next batches, without crossing into the next epoch. A step whose
  /// loss is not finite changes no parameter or buffer, and adds only to the mean of `skipped_key`.
  void train(Means& means);
  void validate(AnyLoader& loader, Means& means);

  /// The name of the function's first metric. The function must have been called.
  const std::string& loss_name() const { return names_.at(0); }
  optim::GradScaler& scaler() { return scaler_; }

 private:
  struct Measurement {
    AnyTensor loss;
    /// The denominator of the loss, and its value if no target were ignored.
    AnyTensor count;
    double full_count = 0;
    std::vector<Reading> readings;
  };

  /// `is_own` is undefined, or 0 for the sample that an empty shard repeats and otherwise 1.
  Measurement measure(std::span<AnyTensor> batch, const AnyTensor& is_own);
  capture::Returned step(std::span<AnyTensor> tensors, std::size_t batches);
  bool is_sharded() const { return parts_.training.plan().shard.count > 1; }

  const FitParts& parts_;
  const FitOptions& options_;
  const kiln::distributed::World world_;
  std::vector<AnyCell> parameters_;
  std::vector<AnyCell> buffers_;
  optim::GradScaler scaler_;
  capture::Recordings recordings_;
  std::vector<std::string> names_;
};

}  // namespace kiln::detail
