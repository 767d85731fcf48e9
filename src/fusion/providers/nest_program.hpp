#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "fusion/work.hpp"
#include "ops/fused_nests.hpp"

namespace kiln::detail::fusion {

/// A group of element-wise ops, reductions and views, compiled to `Fused`s.
class NestProgram {
 public:
  struct Launch {
    std::shared_ptr<FusedNests> nests = std::make_shared<FusedNests>();
    /// The values that the launch reads, and for each whether this is its last use in the program.
    std::vector<std::size_t> inputs;
    std::vector<bool> is_last_use;
    std::vector<std::size_t> outputs;
    /// The nodes whose scalars make up the op's arguments.
    std::vector<std::size_t> argument_nodes;
  };

  explicit NestProgram(const Group& group);

  void run(GroupRun& run) const;

  /// The iteration space and body of each nest, as text.
  std::string describe() const;

 private:
  std::vector<Launch> launches_;
  std::vector<std::size_t> views_;
};

}  // namespace kiln::detail::fusion
