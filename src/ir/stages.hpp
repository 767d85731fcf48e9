#pragma once

#include <vector>

#include "ir/nest.hpp"

namespace kiln::detail::ir {

/// A nest that does part of another's work. It takes the same arguments as the whole.
struct Stage {
  /// What one of the stage's operands is.
  struct Binding {
    enum class Kind : std::uint8_t {
      input,    ///< Input `index` of the whole.
      output,   ///< Output `index` of the whole.
      partial,  ///< The reduction that is value `index` of the whole, for each part of each row.
      total,    ///< Value `index` of the whole for each row: a reduction, or what follows from some.
    };

    Kind kind;
    int index;
  };

  enum class Space : std::uint8_t {
    parts,    ///< The whole's points, with each part of a row counting as a row.
    combine,  ///< Rows made of the parts' results.
    points,   ///< The whole's points; nothing is reduced.
  };

  NestRef nest;
  Space space = Space::parts;
  /// The inputs, then the outputs.
  std::vector<Binding> operands;
};

/// The nests that, run in order, compute a reducing nest whose rows are cut into parts. This is how a few
/// long rows fill a device whose workgroups cannot wait for each other. They live as long as `nest`.
const std::vector<Stage>& stages_of(const Nest& nest);

}  // namespace kiln::detail::ir
