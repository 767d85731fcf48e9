#pragma once

#include <functional>
#include <limits>
#include <map>

#include "kernel/checked.hpp"

namespace kiln::detail::kernel {

/// Inclusive bounds on an integer. They are infinite where nothing is known.
struct Range {
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();

  bool is_point() const { return low == high; }
  bool fits(DType type) const;
};

/// Interval analysis: bounds a program's integers over all threads of a launch, given its arguments.
class Ranges {
 public:
  /// Gives the value of a leaf for which `Node::is_argument` holds.
  using Arguments = std::function<double(const Node&)>;

  Ranges(const Checked& program, Arguments arguments) : program_(program), arguments_(std::move(arguments)) {}

  /// The polynomial's range, ignoring integer overflow.
  Range of(const Polynomial& polynomial);
  Range of_node(Id id);
  /// An upper bound on the loop's trip count in any thread. It may be infinite.
  double max_trip_count(Id loop);

 private:
  Range of_factor(Id id);
  Range derive(Id id);
  Range derive_application(const Node& node);

  const Checked& program_;
  Arguments arguments_;
  std::map<Id, Range> factors_;
};

}  // namespace kiln::detail::kernel
