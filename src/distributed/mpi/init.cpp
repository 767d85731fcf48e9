#include "kiln/distributed/init.hpp"

#include <algorithm>
#include <string>
#include <vector>

#include "core/fail.hpp"
#include "distributed/group.hpp"
#include "distributed/mpi/mpi_link.hpp"
#include "distributed/mpi/process.hpp"

namespace kiln::detail::distributed {
namespace {

using kiln::distributed::WorldOptions;

void check_options(const WorldOptions& options) {
  if (!(options.timeout > 0) || options.bucket_bytes < 1) {
    fail("distributed::init: expected a positive timeout and bucket_bytes, got {} and {}", options.timeout,
         options.bucket_bytes);
  }
}

}  // namespace

World world_on(ompi_communicator_t* communicator, const WorldOptions& options) {
  check_options(options);
  if (!mpi::is_initialized() || mpi::is_finalized())
    fail("distributed::init: a communicator is valid only between MPI_Init and MPI_Finalize");
  if (communicator == nullptr || communicator == MPI_COMM_NULL)
    fail("distributed::init: the communicator is null");
  int is_between_groups = 0;
  mpi::check(MPI_Comm_test_inter(communicator, &is_between_groups), "examine the communicator");
  if (is_between_groups != 0)
    fail("distributed::init: expected the communicator of one group, got an intercommunicator");
  return WorldAccess::world(std::make_shared<Group>(mpi::make_link(communicator), options));
}

}  // namespace kiln::detail::distributed

namespace kiln::distributed {

namespace mpi = detail::distributed::mpi;

// Without a launcher MPI is skipped, because `MPI_Init` would start a daemon, and abort if it could not.
World init(const WorldOptions& options) {
  detail::distributed::check_options(options);
  if (!mpi::is_part_of_job()) return {};
  mpi::ensure_initialized();
  return init(MPI_COMM_WORLD, options);
}

Device local_device(const World& world) {
  const Device like = default_device();
  const std::string& name = like.name();
  const std::size_t colon = name.find(':');
  if (colon == std::string::npos) return like;
  std::vector<Device> alike = devices();
  std::erase_if(alike, [&](const Device& device) {
    return !device.name().starts_with(name.substr(0, colon + 1)) ||
           device.info().is_software != like.info().is_software;
  });
  const std::string variant = name.substr(std::min(name.find('-'), name.size()));
  return Device(alike[world.local_rank() % alike.size()].name() + variant);
}

}  // namespace kiln::distributed
