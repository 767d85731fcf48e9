#pragma once

#include <filesystem>
#include <functional>
#include <type_traits>
#include <vector>

#include "kiln/distributed/world.hpp"
#include "kiln/io/checkpoint.hpp"

namespace kiln {
namespace detail::distributed {

void load_checkpoint(const kiln::distributed::World& world, const std::filesystem::path& path,
                     const std::vector<CheckpointPart>& parts);

}  // namespace detail::distributed

namespace distributed {

/// Rank 0 runs `work`, such as writing a file, while the others wait. If it throws, all ranks do.
void on_first_rank(const World& world, const std::function<void()>& work);

/// `io::save_checkpoint` on rank 0. It returns, or throws, on all ranks.
template <class... Parts>
void save_checkpoint(const World& world, const std::filesystem::path& path, const Parts&... parts) {
  on_first_rank(world, [&] { io::save_checkpoint(path, parts...); });
}

/// `io::load_checkpoint` on each rank, however many ranks saved it. Each rank's seed keeps its offset from
/// rank 0's, so ranks that drew different numbers still do. If one rank fails, all throw.
template <class... Parts>
  requires(!std::is_const_v<Parts> && ...)
void load_checkpoint(const World& world, const std::filesystem::path& path, Parts&... parts) {
  detail::distributed::load_checkpoint(world, path, {detail::checkpoint_part(parts)...});
}

}  // namespace distributed
}  // namespace kiln
