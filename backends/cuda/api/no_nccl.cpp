// Takes the place of nccl.cpp in a build that has no NCCL header.
#include "cuda/api/nccl.hpp"
#include "kiln/core/error.hpp"

namespace kiln::detail::cuda {

std::size_t nccl_version() { throw Error("Kiln was built without its header"); }

std::unique_ptr<runtime::FabricPort> make_nccl_port(const PrimaryContext& /*context*/) { return nullptr; }

}  // namespace kiln::detail::cuda
