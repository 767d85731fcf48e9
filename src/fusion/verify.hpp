#pragma once

#include <vector>

#include "fusion/group_run.hpp"

namespace kiln::detail::fusion {

bool is_verifying();

/// A group's outputs as its ops give them unfused.
class Reference {
 public:
  /// Leaves the group's values as they were.
  explicit Reference(GroupRun& run);

  /// Throws an `Error` that names the first element of the group's outputs that differs by more than
  /// rounding.
  void compare(const GroupRun& run) const;

 private:
  /// For each value that is an output.
  std::vector<ops::Handle> outputs_;
};

}  // namespace kiln::detail::fusion
