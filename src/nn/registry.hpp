#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kiln/nn/inventory.hpp"

// Queries on the registry of all `Resident` objects.
namespace kiln::detail {

/// If set, this thread appends the original of each field and mode that it copies.
inline constinit thread_local std::vector<const Resident*>* copied_residents = nullptr;

/// The residents that lie in these bytes, in the order of their addresses.
std::vector<const Resident*> residents_within(const void* first, std::size_t bytes);

/// The module with this `ModuleTag::id`, or null if it has been destroyed.
const ModuleTag* find_module(std::uint64_t id);

/// The outermost module that starts at `address`, or null.
const ModuleTag* module_at(const void* address);

/// Ties the fields of `copy` to each other in the same pattern as the fields of `original`.
void copy_ties(const Inventory& original, const Inventory& copy);

}  // namespace kiln::detail
