#include "cpu/host_memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <limits>

#include "core/arithmetic.hpp"

namespace kiln::detail::cpu {
namespace {

constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;

std::size_t page_bytes() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

std::size_t whole_pages(std::size_t bytes) { return round_up(std::max<std::size_t>(bytes, 1), page_bytes()); }

std::byte* map(std::size_t bytes) {
  void* const address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return address == MAP_FAILED ? nullptr : static_cast<std::byte*>(address);
}

}  // namespace

std::size_t physical_memory() { return static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * page_bytes(); }

std::byte* map_pages(std::size_t bytes) {
  if (bytes > std::numeric_limits<std::size_t>::max() / 2) return nullptr;
  const std::size_t length = whole_pages(bytes);
  if (length < huge_page_bytes) return map(length);

  // Only aligned ranges get huge pages, so map one more and trim both ends.
  std::byte* const padded = map(length + huge_page_bytes);
  if (padded == nullptr) return nullptr;
  const auto start = reinterpret_cast<std::uintptr_t>(padded);
  const std::size_t lead = round_up<std::uintptr_t>(start, huge_page_bytes) - start;
  if (lead > 0) munmap(padded, lead);
  munmap(padded + lead + length, huge_page_bytes - lead);
  madvise(padded + lead, length, MADV_HUGEPAGE);
  return padded + lead;
}

void unmap_pages(std::byte* address, std::size_t bytes) noexcept { munmap(address, whole_pages(bytes)); }

}  // namespace kiln::detail::cpu
