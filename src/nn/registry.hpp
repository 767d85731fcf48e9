#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kiln/nn/inventory.hpp"

// Questions to the registry of all `Resident`s.
namespace kiln::detail {

/// If set, this thread appends the original of each field and mode that it copies.
inline constinit thread_local std::vector<const Resident*>* copied_residents = nullptr;

/// Those that lie in these bytes, in the order of their addresses.
std::vector<const Resident*> residents_within(const void* first, std::size_t bytes);

/// The module whose `ModuleTag::id` this is, or null if it has ended.
const ModuleTag* find_module(std::uint64_t id);

/// The outermost module that starts at `address`, or null.
const ModuleTag* module_at(const void* address);

/// Gives each field of `copy` the cell of the first that `original` ties it to.
void copy_ties(const Inventory& original, const Inventory& copy);

}  // namespace kiln::detail
