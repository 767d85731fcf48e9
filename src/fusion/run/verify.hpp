#pragma once

#include <vector>

#include "fusion/run/group_run.hpp"

namespace kiln::detail::fusion {

bool is_verifying();

/// A group's outputs computed unfused, for comparison with the fused ones.
class Reference {
 public:
  /// Leaves the group's values as they were.
  explicit Reference(GroupRun& run);

  /// Throws an `Error` that names the first output element that differs by more than rounding.
  void compare(const GroupRun& run) const;

 private:
  /// Indexed by value, and null unless the value is an output.
  std::vector<ops::Handle> outputs_;
};

}  // namespace kiln::detail::fusion
