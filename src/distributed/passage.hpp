#pragma once

#include <optional>
#include <string_view>

#include "distributed/group.hpp"
#include "runtime/engine.hpp"

namespace kiln::detail::distributed {

/// MPI counts in an `int`.
inline constexpr std::int64_t most_elements = (std::int64_t{1} << 31) - 1;

/// As `Wire::fabric_among`, for the device of `engine`.
runtime::Fabric* fabric_among(std::string_view op, Group& group, runtime::Engine& engine);

/// A collective on a device's arrays: through the fabric if there is one that takes it, else through the
/// host. The target is dense, and complete after `finish`.
class Passage {
 public:
  struct Route {
    runtime::Fabric* fabric;
    Link::Lane lane;
  };

  Passage(Group& group, const Route& route, const Collective& collective, runtime::Engine& engine,
          const runtime::ArrayRef& source, runtime::ArrayRef target);

  void finish(std::string_view op);

 private:
  runtime::Engine& engine_;
  /// Set while a fabric reads it.
  runtime::ArrayRef source_;
  runtime::ArrayRef target_;
  /// Last, so that one which is dropped ends before the arrays go.
  std::optional<Wire::Transfer> transfer_;
};

}  // namespace kiln::detail::distributed
