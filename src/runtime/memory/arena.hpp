#pragma once

#include <cstddef>
#include <functional>
#include <set>
#include <tuple>

namespace kiln::detail::runtime {

/// Carves blocks out of segments of device memory: the best fit is split, and free neighbours merge. The
/// bookkeeping is all on the host. Not thread-safe.
class Arena {
 public:
  struct Block {
    Arena* arena = nullptr;
    std::byte* address = nullptr;
    std::size_t bytes = 0;
    /// The neighbours within the segment.
    Block* previous = nullptr;
    Block* next = nullptr;
    bool free = false;
  };

  /// A block is split only if the remainder has at least `least_split` bytes.
  explicit Arena(std::size_t least_split) : least_split_(least_split) {}
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  void add_segment(std::byte* address, std::size_t bytes);

  /// Null if no free block is large enough.
  Block* take(std::size_t bytes);
  /// The smallest free block of `least` to `most` bytes, unsplit, or null.
  Block* take_whole(std::size_t least, std::size_t most);
  void give_back(Block* block);

  /// Forgets each segment that is wholly free, after passing its address and size to `release`.
  void remove_free_segments(const std::function<void(std::byte*, std::size_t)>& release);

  void for_each_free_block(const std::function<void(std::byte*, std::size_t)>& visit) const;

 private:
  struct SmallestFirst {
    bool operator()(const Block* a, const Block* b) const {
      return std::tie(a->bytes, a->address) < std::tie(b->bytes, b->address);
    }
  };

  static void absorb_next(Block* block);

  std::size_t least_split_;
  std::set<Block*, SmallestFirst> free_;
};

}  // namespace kiln::detail::runtime
