#pragma once

#include <concepts>
#include <filesystem>
#include <type_traits>
#include <variant>
#include <vector>

#include "kiln/nn/module.hpp"
#include "kiln/tensor/saved_state.hpp"

namespace kiln {
namespace detail {

using CheckpointPart = std::variant<Inventory, Resumable*>;

/// The `const_cast` is safe for saving, which does not change the part.
template <class Part>
CheckpointPart checkpoint_part(const Part& part) {
  if constexpr (std::derived_from<Part, Resumable>) {
    return const_cast<Part*>(&part);
  } else {
    return inventory_of(part);
  }
}

void save_checkpoint(const std::filesystem::path& path, const std::vector<CheckpointPart>& parts);
void load_checkpoint(const std::filesystem::path& path, const std::vector<CheckpointPart>& parts);

}  // namespace detail

namespace io {

/// Writes the random state and the given parts to one safetensors file. A part is a module, an optimizer, a
/// `Scheduler`, a `GradScaler` or a `DataLoader`. State of your own goes into a module's buffers. Beside a
/// module, an optimizer also saves those of its parameters that no module lists.
template <class... Parts>
void save_checkpoint(const std::filesystem::path& path, const Parts&... parts) {
  detail::save_checkpoint(path, {detail::checkpoint_part(parts)...});
}

/// Restores the given parts, which may be fewer than were saved, and the random state unless the parts are
/// only modules. Parts of one kind are matched by their order. An optimizer also takes the saved options.
/// After an `Error` nothing has changed.
template <class... Parts>
  requires(!std::is_const_v<Parts> && ...)
void load_checkpoint(const std::filesystem::path& path, Parts&... parts) {
  detail::load_checkpoint(path, {detail::checkpoint_part(parts)...});
}

}  // namespace io
}  // namespace kiln
