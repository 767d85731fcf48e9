#pragma once

#include <optional>
#include <vector>

#include "ir/nest.hpp"
#include "kiln/core/layout.hpp"
#include "kiln/ops/descriptors.hpp"

namespace kiln::detail {

/// The body of a `Fused` op: nests that do not depend on each other, for one launch.
///
/// The op has an input for each non-index input of the nests, and a result for each output, in order. Its
/// arguments are, for each nest, the start of each slice among its views and then the nest's own arguments.
struct FusedNests {
  /// The operand is broadcast to `shape`, and then `op` views it.
  struct View {
    Shape shape;
    ops::Op op;

    friend bool operator==(const View&, const View&) = default;
  };

  /// How a nest's input is read. After the views it broadcasts to the space.
  struct Access {
    /// For an index input, the layout that the views apply to, in place of a tensor's layout.
    std::optional<Layout> index;
    std::vector<View> views;

    friend bool operator==(const Access&, const Access&) = default;
  };

  struct Member {
    ir::NestRef nest;
    Shape space;
    AxisSet reduced;
    std::vector<Access> inputs;

    friend bool operator==(const Member&, const Member&) = default;
  };

  std::vector<Member> members;
};

}  // namespace kiln::detail
