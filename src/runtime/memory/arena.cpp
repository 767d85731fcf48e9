#include "runtime/memory/arena.hpp"

#include <limits>

namespace kiln::detail::runtime {

Arena::~Arena() {
  for (const Block* block : free_) delete block;
}

void Arena::add_segment(std::byte* address, std::size_t bytes) {
  free_.insert(new Block{.arena = this, .address = address, .bytes = bytes, .free = true});
}

Arena::Block* Arena::take_whole(std::size_t least, std::size_t most) {
  Block wanted{.bytes = least};
  const auto best = free_.lower_bound(&wanted);
  if (best == free_.end() || (*best)->bytes > most) return nullptr;

  Block* const block = *best;
  free_.erase(best);
  block->free = false;
  return block;
}

Arena::Block* Arena::take(std::size_t bytes) {
  Block* const block = take_whole(bytes, std::numeric_limits<std::size_t>::max());
  if (block != nullptr && block->bytes - bytes >= least_split_) {
    auto* const rest =
        new Block{this, block->address + bytes, block->bytes - bytes, block, block->next, true};
    if (block->next != nullptr) block->next->previous = rest;
    block->next = rest;
    block->bytes = bytes;
    free_.insert(rest);
  }
  return block;
}

void Arena::give_back(Block* block) {
  if (block->next != nullptr && block->next->free) {
    free_.erase(block->next);
    absorb_next(block);
  }
  if (block->previous != nullptr && block->previous->free) {
    block = block->previous;
    free_.erase(block);
    absorb_next(block);
  }
  block->free = true;
  free_.insert(block);
}

void Arena::remove_free_segments(const std::function<void(std::byte*, std::size_t)>& release) {
  for (auto position = free_.begin(); position != free_.end();) {
    const Block* const block = *position;
    if (block->previous != nullptr || block->next != nullptr) {
      ++position;
      continue;
    }
    position = free_.erase(position);
    release(block->address, block->bytes);
    delete block;
  }
}

void Arena::for_each_free_block(const std::function<void(std::byte*, std::size_t)>& visit) const {
  for (const Block* block : free_) visit(block->address, block->bytes);
}

void Arena::absorb_next(Block* block) {
  const Block* const absorbed = block->next;
  block->bytes += absorbed->bytes;
  block->next = absorbed->next;
  if (block->next != nullptr) block->next->previous = block;
  delete absorbed;
}

}  // namespace kiln::detail::runtime
