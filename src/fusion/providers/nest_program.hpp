#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "fusion/providers/nest_outline.hpp"
#include "fusion/run/group_run.hpp"

namespace kiln::detail::fusion {

/// A group of element-wise ops, reductions, views, lookups and concatenations, compiled to `Fused` ops. It
/// runs the group at any sizes that keep the equalities that its nests rely on.
class NestProgram {
 public:
  explicit NestProgram(const Group& group);

  void run(GroupRun& run) const;
  /// The iteration space and body of each nest, as text.
  std::string describe() const;

 private:
  using Bodies = std::vector<std::shared_ptr<const FusedNests>>;

  /// The body of each launch at the sizes of `group`, or nothing if they do not suit.
  std::optional<Bodies> bodies_for(const Group& group) const;
  void launch(GroupRun& run, const Bodies& bodies) const;

  Rows rows_;
  std::vector<LaunchOutline> launches_;
  /// These are for the sizes that the program was made from.
  Bodies bodies_;
  std::vector<std::size_t> views_;
  /// The results of the scatters.
  std::vector<std::size_t> scattered_;
};

}  // namespace kiln::detail::fusion
