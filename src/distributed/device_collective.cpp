#include "distributed/device_collective.hpp"

#include <utility>

#include "kiln/core/host_data.hpp"

namespace kiln::detail::distributed {

runtime::Fabric* fabric_among(std::string_view op, Group& group, runtime::Engine& engine) {
  return group.wire.fabric_among(op, group.allows_nccl ? engine.driver().fabric_port() : nullptr);
}

DeviceCollective::DeviceCollective(Group& group, const Route& route, const Collective& collective,
                                   runtime::Engine& engine, const runtime::ArrayRef& source,
                                   runtime::ArrayRef target)
    : engine_(engine), target_(std::move(target)) {
  const std::size_t size = source->spec().bytes();
  ++group.traffic.collectives;
  group.traffic.bytes += static_cast<std::int64_t>(size);
  if (route.fabric == nullptr || size == 0 || !route.fabric->takes(collective)) {
    Bytes bytes = host_vector<std::byte>(size);
    engine.download(source, bytes);
    transfer_.emplace(group.wire, route.lane, collective, std::move(bytes));
    return;
  }
  group.traffic.nccl_bytes += static_cast<std::int64_t>(size);
  source_ = engine.densify(source, row_major(source->shape().rank()), source->dtype());
  transfer_.emplace(group.wire, route.fabric->start(collective, source_->data(), target_->data(),
                                                    *engine.driver().mark_completion()));
}

// The host waits even for NCCL. If only the device waited, a timeout could not stop it from continuing with
// sums that never arrived.
void DeviceCollective::finish(std::string_view op) {
  const Bytes bytes = transfer_->finish(op);
  if (!bytes.empty()) engine_.driver().upload(bytes, target_->data());
  source_ = {};
  // The other ranks have used this rank's elements as valid, so a failure must stop this rank now.
  engine_.faults().throw_failures(std::exchange(target_, {})->checks);
}

}  // namespace kiln::detail::distributed
