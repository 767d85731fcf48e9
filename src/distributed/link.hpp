#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "runtime/fabric.hpp"

namespace kiln::detail::distributed {

using runtime::Collective;
using runtime::Request;

/// Moves host memory between the ranks.
class Link {
 public:
  /// Collectives are matched by their order within a lane. Gradient buckets have their own lane, because
  /// their order relative to a rank's other collectives depends on its graph.
  enum class Lane : std::uint8_t { calls, buckets };

  struct Place {
    int rank = 0;
    int size = 1;
    int local_rank = 0;
    int local_size = 1;
  };

  virtual ~Link() = default;

  virtual Place place() const = 0;

  /// Works in place. `all_gather` expects this rank's elements at their final offset, and `reduce_scatter`
  /// leaves this rank's part at the start.
  virtual std::unique_ptr<Request> start(Lane lane, const Collective& collective, std::byte* elements) = 0;

  /// Declares the ranks out of step: from now on nothing may wait for them, not even at exit.
  virtual void abandon() noexcept = 0;
};

}  // namespace kiln::detail::distributed
