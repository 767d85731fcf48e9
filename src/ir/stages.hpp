#pragma once

#include <vector>

#include "ir/nest.hpp"

namespace kiln::detail::ir {

/// A nest that does part of the work of another nest, "the whole". Both take the same arguments.
struct Stage {
  struct Binding {
    enum class Kind : std::uint8_t {
      input,    ///< Input `index` of the whole.
      output,   ///< Output `index` of the whole.
      partial,  ///< The reduction that is value `index` of the whole, for each part of each row.
      total,    ///< Value `index` of the whole for each row: a reduction, or a value derived from reductions.
    };

    Kind kind;
    int index;
  };

  enum class Space : std::uint8_t {
    parts,    ///< The whole's points, with each part of a row counting as a row.
    combine,  ///< Rows made of the parts' results.
    points,   ///< The whole's points; nothing is reduced.
    rows,     ///< The whole's rows.
  };

  NestRef nest;
  Space space = Space::parts;
  /// The inputs, then the outputs.
  std::vector<Binding> operands;
};

/// Splits a reducing nest into stages that reduce parts of rows and then combine the parts. This is how a few
/// long rows fill a device whose workgroups cannot wait for each other. The stages live as long as `nest`.
const std::vector<Stage>& stages_of(const Nest& nest);

/// Like `stages_of`, but all that follows the first sweep and its combining is one stage.
const std::vector<Stage>& stages_around_first_sweep(const Nest& nest);

}  // namespace kiln::detail::ir
