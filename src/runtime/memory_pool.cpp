#include "runtime/memory_pool.hpp"

#include <algorithm>
#include <bit>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "runtime/driver.hpp"
#include "runtime/poison.hpp"

namespace kiln::detail::runtime {
namespace {

constexpr std::size_t alignment = 256;
constexpr std::size_t mebibyte = std::size_t{1} << 20;
/// The size of a huge page, and the unit in which GPUs map memory.
constexpr std::size_t page = 2 * mebibyte;
/// Requests of a few pages share a segment of this size.
constexpr std::size_t shared_segment = 16 * page;

std::size_t size_class(std::size_t bytes) {
  return std::bit_width((std::max(bytes, alignment) - 1) / alignment);
}

std::string in_units(std::size_t bytes) {
  auto amount = static_cast<double>(bytes);
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    amount /= 1024;
    if (amount < 1024) return fmt::format("{:.1f} {}", amount, unit);
  }
  return fmt::format("{:.1f} TiB", amount / 1024);
}

}  // namespace

Buffer::Buffer(MemoryPool& pool, std::size_t bytes) : pool_(pool), bytes_(bytes), block_(pool.take(bytes)) {}

Buffer::~Buffer() { pool_.give_back(block_, bytes_); }

MemoryPool::MemoryPool(Driver& driver, const DeviceTraits& traits)
    : driver_(driver), traits_(traits), small_(alignment), large_(mebibyte) {}

MemoryPool::~MemoryPool() { release_free_segments(); }

Stats MemoryPool::stats() const {
  const std::scoped_lock lock(mutex_);
  return stats_;
}

Arena::Block* MemoryPool::take(std::size_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (bytes > traits_.memory_bytes) refuse(bytes);

  Arena::Block* block = nullptr;
  if (const std::size_t index = size_class(bytes); index >= size_classes) {
    block = carve(round_up(bytes, alignment));
  } else if (recycled_[index].empty()) {
    block = carve(alignment << index);
  } else {
    block = recycled_[index].back();
    recycled_[index].pop_back();
  }
  ++stats_.allocations;
  stats_.bytes_in_use += static_cast<std::int64_t>(bytes);
  stats_.peak_bytes_in_use = std::max(stats_.peak_bytes_in_use, stats_.bytes_in_use);
  if (traits_.synchronous) unpoison(block->address, bytes);
  return block;
}

void MemoryPool::give_back(Arena::Block* block, std::size_t bytes) {
  if (traits_.synchronous) poison(block->address, bytes);
  const std::scoped_lock lock(mutex_);
  stats_.bytes_in_use -= static_cast<std::int64_t>(bytes);
  if (const std::size_t index = size_class(bytes); index < size_classes) {
    recycled_[index].push_back(block);
  } else {
    block->arena->give_back(block);
  }
}

Arena::Block* MemoryPool::carve(std::size_t bytes) {
  const bool is_small = bytes <= mebibyte;
  Arena& arena = is_small ? small_ : large_;
  if (Arena::Block* const block = arena.take(bytes)) return block;

  const std::size_t exact = round_up(bytes, page);
  if (!grow(arena, is_small || exact > shared_segment / 4 ? exact : shared_segment)) {
    release_free_segments();
    if (Arena::Block* const block = arena.take(bytes)) return block;
    if (!grow(arena, exact)) refuse(bytes);
  }
  return arena.take(bytes);
}

bool MemoryPool::grow(Arena& arena, std::size_t bytes) {
  // An operating system that overcommits would grant more, and kill the process once it is touched.
  if (static_cast<std::size_t>(stats_.bytes_reserved) + bytes > traits_.memory_bytes) return false;
  std::byte* const address = driver_.allocate(bytes);
  if (address == nullptr) return false;
  if (traits_.synchronous) poison(address, bytes);
  arena.add_segment(address, bytes);
  stats_.bytes_reserved += static_cast<std::int64_t>(bytes);
  return true;
}

void MemoryPool::release_free_segments() {
  for (std::vector<Arena::Block*>& blocks : recycled_) {
    for (Arena::Block* block : blocks) block->arena->give_back(block);
    blocks.clear();
  }
  for (Arena* arena : {&small_, &large_}) {
    arena->remove_free_segments([&](std::byte* address, std::size_t bytes) {
      if (traits_.synchronous) unpoison(address, bytes);
      driver_.release(address, bytes);
      stats_.bytes_reserved -= static_cast<std::int64_t>(bytes);
    });
  }
}

void MemoryPool::refuse(std::size_t bytes) const {
  throw OutOfMemory(fmt::format("{}: out of memory: cannot allocate {}; tensors hold {} of the device's {}",
                                traits_.name, in_units(bytes),
                                in_units(static_cast<std::size_t>(stats_.bytes_in_use)),
                                in_units(traits_.memory_bytes)));
}

}  // namespace kiln::detail::runtime
