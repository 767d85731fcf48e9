#pragma once

#include <optional>
#include <string_view>

#include "distributed/group.hpp"
#include "runtime/engine.hpp"

namespace kiln::detail::distributed {

/// MPI counts in an `int`.
inline constexpr std::int64_t most_elements = (std::int64_t{1} << 31) - 1;

/// Calls `CheckedLink::fabric_among` for the device of `engine`. Returns null if the group disallows NCCL.
runtime::Fabric* fabric_among(std::string_view op, Group& group, runtime::Engine& engine);

/// A collective on a device's arrays: over the fabric (NCCL) if there is one that supports it, else through
/// the host. The target is dense, and complete after `finish`.
class DeviceCollective {
 public:
  struct Route {
    runtime::Fabric* fabric;
    Link::Lane lane;
  };

  DeviceCollective(Group& group, const Route& route, const Collective& collective, runtime::Engine& engine,
                   const runtime::ArrayRef& source, runtime::ArrayRef target);

  void finish(std::string_view op);

 private:
  runtime::Engine& engine_;
  /// Keeps the source alive while the fabric reads it.
  runtime::ArrayRef source_;
  runtime::ArrayRef target_;
  /// Declared last, so that an unfinished transfer is abandoned before the arrays are released.
  std::optional<CheckedLink::Transfer> transfer_;
};

}  // namespace kiln::detail::distributed
