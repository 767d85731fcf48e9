#pragma once

#include <cstddef>

namespace kiln::detail::cpu {

std::size_t physical_memory();

/// Whole pages from the operating system, or null if it has too few. Unlike `malloc`, this also returns null
/// under a sanitizer, and what is unmapped goes back at once.
std::byte* map_pages(std::size_t bytes);
void unmap_pages(std::byte* address, std::size_t bytes) noexcept;

}  // namespace kiln::detail::cpu
