#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kiln/core/host_data.hpp"
#include "kiln/data/loader.hpp"
#include "kiln/tensor/saved_state.hpp"

namespace kiln::detail {

/// A few numbers that tell sequences of tensors apart. Shapes and integers are hashed. Floating-point values
/// are projected on random directions instead, because their last bits differ between devices.
class Sketch {
 public:
  void add(const HostData& data);

  /// Whether the two sketches agree up to rounding.
  bool resembles(const Sketch& other) const;
  friend bool operator==(const Sketch&, const Sketch&) = default;

  void save(SavedState& state, const std::string& prefix) const;
  /// Returns `nullopt` if the state has no sketch under `prefix`.
  static std::optional<Sketch> load(const SavedState& state, const std::string& prefix);

 private:
  std::uint64_t hash_ = 0;
  std::int64_t reals_ = 0;
  std::array<double, 4> projections_{};
  /// The square of how far rounding may move a projection.
  double squared_slack_ = 0;
};

/// A sketch of each tensor of a dataset's samples, over as many samples as could be read in a short time.
class DataSketch {
 public:
  static DataSketch of(const AnyLoader& loader);

  /// Whether the loader has the same samples, as far as they were read.
  bool describes(const AnyLoader& loader) const;

  void save(SavedState& state, const std::string& prefix) const;
  /// If the state has no sketch, returns an empty one, which matches any loader.
  static DataSketch load(const SavedState& state, const std::string& prefix);

 private:
  void add_next(const AnyLoader& loader);

  std::int64_t samples_ = 0;
  std::int64_t next_index_ = 0;
  std::vector<Sketch> tensors_;
};

}  // namespace kiln::detail
