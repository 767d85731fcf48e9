#include "runtime/memory/pool.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "core/poison.hpp"
#include "platform/host.hpp"
#include "runtime/driver.hpp"
#include "runtime/graph/graph_build.hpp"
#include "runtime/modes.hpp"

namespace kiln::detail::runtime {
namespace {

constexpr std::size_t alignment = 256;
constexpr std::size_t mebibyte = std::size_t{1} << 20;
/// The size of a huge page, and the unit in which GPUs map memory.
constexpr std::size_t page = 2 * mebibyte;
/// Requests of a few pages share a segment of this size.
constexpr std::size_t shared_segment = 16 * page;

/// From 4 KiB on, each doubling has 16 sizes, so that a model's many small tensors waste little.
struct SizeClass {
  explicit SizeClass(std::size_t requested) {
    const std::size_t last_unit = (std::max(requested, alignment) - 1) / alignment;
    const std::size_t doublings = std::bit_width(last_unit / 32);
    index = 16 * doublings + (last_unit >> doublings);
    bytes = ((last_unit >> doublings) + 1) * (alignment << doublings);
  }

  std::size_t index;
  std::size_t bytes;
};

/// On a GPU the lowest free block is taken first. A loop then gets the same addresses in each pass, whatever
/// the order in which it frees them, so that its launches recur.
constexpr auto is_higher = [](const Arena::Block* a, const Arena::Block* b) {
  return a->address > b->address;
};

std::string in_units(std::size_t bytes) {
  auto amount = static_cast<double>(bytes);
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    amount /= 1024;
    if (amount < 1024) return fmt::format("{:.1f} {}", amount, unit);
  }
  return fmt::format("{:.1f} TiB", amount / 1024);
}

}  // namespace

Allocation::Allocation(MemoryPool::Region& region, std::size_t bytes)
    : region_(&region), bytes_(bytes), block_(region.pool_.take(region, bytes)), address_(block_->address) {}

Allocation::~Allocation() {
  if (region_ != nullptr) region_->pool_.give_back(*region_, block_, bytes_);
}

MemoryPool::Region::~Region() {
  const std::scoped_lock lock(pool_.mutex_);
  pool_.release_free_segments(*this);
}

Ref<Allocation> MemoryPool::allocate(std::size_t bytes) {
  if (thread_modes.graph != nullptr) return Ref<Allocation>::make(thread_modes.graph->memory(), bytes);
  return Ref<Allocation>::make(thread_modes.persistent ? persistent_ : automatic_, bytes);
}

void MemoryPool::release_unused() {
  const std::scoped_lock lock(mutex_);
  release_free_segments();
  if (!traits_.synchronous) return;
  // One tensor keeps its whole segment, but the host can take back the pages around it.
  automatic_.large_.for_each_free_block(discard_pages);
  automatic_.small_.for_each_free_block([](std::byte* address, std::size_t bytes) {
    // Discarding a small gap would break up the huge page of its neighbours.
    if (bytes >= page) discard_pages(address, bytes);
  });
}

// Releasing waits for the device, which a recording cannot.
bool MemoryPool::make_room() {
  if (driver_.is_recording()) return false;
  release_unused();
  return true;
}

void MemoryPool::set_limit(std::optional<std::size_t> bytes) {
  const std::scoped_lock lock(mutex_);
  limit_ = bytes;
  if (std::cmp_greater(stats_.bytes_reserved, capacity())) release_free_segments();
}

Stats MemoryPool::stats() const {
  const std::scoped_lock lock(mutex_);
  return stats_;
}

Arena::Block* MemoryPool::take(Region& region, std::size_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (bytes > capacity() || static_cast<std::size_t>(stats_.bytes_in_use) + bytes > capacity()) refuse(bytes);

  Arena::Block* block = nullptr;
  const auto [index, class_bytes] = SizeClass(bytes);
  if (&region == &persistent_) {
    block = take_segment(region, round_up(std::max(bytes, alignment), alignment), 0);
    stats_.persistent_bytes_in_use += static_cast<std::int64_t>(bytes);
  } else if (index >= Region::size_classes) {
    block = carve(region, round_up(bytes, alignment));
  } else if (region.recycled_[index].empty()) {
    block = carve(region, class_bytes);
  } else {
    if (!traits_.synchronous) std::ranges::pop_heap(region.recycled_[index], is_higher);
    block = region.recycled_[index].back();
    region.recycled_[index].pop_back();
  }
  ++stats_.allocations;
  stats_.bytes_in_use += static_cast<std::int64_t>(bytes);
  stats_.peak_bytes_in_use = std::max(stats_.peak_bytes_in_use, stats_.bytes_in_use);
  if (traits_.synchronous) unpoison(block->address, bytes);
  return block;
}

void MemoryPool::give_back(Region& region, Arena::Block* block, std::size_t bytes) {
  if (traits_.synchronous) poison(block->address, bytes);
  const std::scoped_lock lock(mutex_);
  const bool is_persistent = &region == &persistent_;
  stats_.bytes_in_use -= static_cast<std::int64_t>(bytes);
  if (is_persistent) stats_.persistent_bytes_in_use -= static_cast<std::int64_t>(bytes);
  if (const std::size_t index = SizeClass(bytes).index; index < Region::size_classes && !is_persistent) {
    region.recycled_[index].push_back(block);
    if (!traits_.synchronous) std::ranges::push_heap(region.recycled_[index], is_higher);
  } else {
    block->arena->give_back(block);
  }
}

Arena::Block* MemoryPool::carve(Region& region, std::size_t bytes) {
  if (traits_.exclusive_buffers) return take_segment(region, bytes, bytes / 8);
  const bool is_small = bytes <= mebibyte;
  Arena& arena = is_small ? region.small_ : region.large_;
  if (Arena::Block* const block = arena.take(bytes)) return block;

  const std::size_t pages = round_up(bytes, page);
  std::size_t segment = is_small || pages > shared_segment / 4 ? pages : shared_segment;
  // The end of each segment is mostly lost, and the host pays only for the pages that it touches. A limit
  // counts them all.
  if (is_small && traits_.synchronous && !limit_)
    segment =
        std::clamp(static_cast<std::size_t>(stats_.bytes_reserved) / 4 / page * page, page, shared_segment);
  if (!grow(arena, segment)) {
    release_free_segments();
    if (Arena::Block* const block = arena.take(bytes)) return block;
    if (!grow(arena, pages) && !grow(arena, bytes)) refuse(bytes);
  }
  return arena.take(bytes);
}

Arena::Block* MemoryPool::take_segment(Region& region, std::size_t bytes, std::size_t slack) {
  Arena& arena = region.large_;
  if (Arena::Block* const block = arena.take_whole(bytes, bytes + slack)) return block;
  if (!grow(arena, bytes)) {
    release_free_segments();
    if (!grow(arena, bytes)) refuse(bytes);
  }
  return arena.take_whole(bytes, bytes);
}

bool MemoryPool::grow(Arena& arena, std::size_t bytes) {
  // An operating system that overcommits would grant more, and kill the process once it is touched.
  if (static_cast<std::size_t>(stats_.bytes_reserved) + bytes > capacity()) return false;
  std::byte* const address = driver_.allocate(bytes);
  if (address == nullptr) return false;
  if (traits_.synchronous) poison(address, bytes);
  arena.add_segment(address, bytes);
  ++stats_.device_allocations;
  stats_.bytes_reserved += static_cast<std::int64_t>(bytes);
  return true;
}

void MemoryPool::release_free_segments() {
  release_free_segments(automatic_);
  release_free_segments(persistent_);
}

void MemoryPool::release_free_segments(Region& region) {
  for (std::vector<Arena::Block*>& blocks : region.recycled_) {
    for (Arena::Block* block : blocks) block->arena->give_back(block);
    blocks.clear();
  }
  for (Arena* arena : {&region.small_, &region.large_}) {
    arena->remove_free_segments([&](std::byte* address, std::size_t bytes) {
      if (traits_.synchronous) unpoison(address, bytes);
      driver_.release(address, bytes);
      stats_.bytes_reserved -= static_cast<std::int64_t>(bytes);
    });
  }
}

std::size_t MemoryPool::capacity() const {
  return std::min(traits_.memory_bytes, limit_.value_or(traits_.memory_bytes));
}

void MemoryPool::refuse(std::size_t bytes) const {
  throw OutOfMemory(
      fmt::format("{}: out of memory: cannot allocate {}; tensors hold {} of {} {}", traits_.name,
                  in_units(bytes), in_units(static_cast<std::size_t>(stats_.bytes_in_use)),
                  capacity() < traits_.memory_bytes ? "the limit of" : "the device's", in_units(capacity())));
}

}  // namespace kiln::detail::runtime
