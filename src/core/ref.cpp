#include "kiln/core/ref.hpp"

#include <array>
#include <new>

#include "core/poison.hpp"

// An op makes and drops four small objects, and `malloc` would be a tenth of a small op's cost. So each
// thread keeps some of the blocks that it frees.
namespace kiln {
namespace {

constexpr std::size_t granule = 64;
/// Under AddressSanitizer no block is cached, so that every use after free is detected.
constexpr std::size_t size_classes = detail::has_address_sanitizer ? 0 : 16;
/// A list has room for the tensors of a full fusion queue.
constexpr std::size_t most_kept_bytes = 256 << 10;

struct FreeList {
  struct Block {
    Block* next;
  };

  Block* head = nullptr;
  /// How many more blocks the list may take. Zero before the thread's first free and after its exit.
  int room = 0;
};

constinit thread_local std::array<FreeList, size_classes> free_lists;

struct ListKeeper {
  ListKeeper() {
    std::size_t bytes = 0;
    for (FreeList& list : free_lists) list.room = static_cast<int>(most_kept_bytes / (bytes += granule));
  }
  ListKeeper(const ListKeeper&) = delete;
  ListKeeper& operator=(const ListKeeper&) = delete;
  ~ListKeeper() {
    for (FreeList& list : free_lists) {
      while (list.head != nullptr) ::operator delete(std::exchange(list.head, list.head->next));
      list.room = 0;
    }
  }
};

std::size_t class_of(std::size_t bytes) { return (bytes - 1) / granule; }

}  // namespace

void* RefCounted::operator new(std::size_t bytes) {
  const std::size_t index = class_of(bytes);
  if (index >= free_lists.size() || free_lists[index].head == nullptr)
    return ::operator new((index + 1) * granule);
  FreeList& list = free_lists[index];
  ++list.room;
  return std::exchange(list.head, list.head->next);
}

void RefCounted::operator delete(void* object, std::size_t bytes) noexcept {
  const std::size_t index = class_of(bytes);
  if (index >= free_lists.size() || free_lists[index].room == 0) {
    [[maybe_unused]] thread_local const ListKeeper keeper;
    return ::operator delete(object);
  }
  FreeList& list = free_lists[index];
  --list.room;
  list.head = ::new (object) FreeList::Block{list.head};
}

}  // namespace kiln
