#pragma once

#include <map>
#include <string>
#include <vector>

#include "kiln/distributed/world.hpp"
#include "kiln/tensor/saved_state.hpp"

namespace kiln::detail {

/// One metric of one batch, which is the sum of the terms' `total / weight`.
struct Reading {
  struct Term {
    /// 0 for the mean over the samples, and from 1 for the means over something else.
    std::int64_t number;
    /// Both have rank 0 and the same dtype, of at least f32.
    AnyTensor total;
    AnyTensor weight;
  };

  std::string name;
  std::vector<Term> terms;
};

/// The means of metrics over many batches. They are summed on the device, so that a step need not wait.
class Means {
 public:
  void add(const Reading& reading, double samples);

  /// Waits for the device. A mean over nothing is NaN.
  std::map<std::string, double> read() const;

  /// Combines the means of all ranks. Every rank must call it.
  Means over(const kiln::distributed::World& world) const;
  /// The same metrics with nothing added yet.
  Means emptied() const;

  void save(SavedState& state) const;
  static Means load(const SavedState& state);

 private:
  class Sum {
   public:
    explicit Sum(double earlier = 0) : earlier_(earlier) {}
    void add(const AnyTensor& value);
    double read() const;

   private:
    double earlier_;
    /// Once defined, this sum includes `earlier_`.
    AnyTensor running_;
  };

  struct Term {
    Sum total = Sum();
    Sum weight = Sum();
    /// The number of samples in the batches that had this term.
    double samples = 0;
  };

  struct Metric {
    std::map<std::int64_t, Term> terms;
    double samples = 0;
  };

  /// Replaces each number, in a fixed order, by what `exchange` returns for it.
  Means exchanged(const auto& exchange) const;

  std::map<std::string, Metric> metrics_;
};

}  // namespace kiln::detail
