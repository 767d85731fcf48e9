#pragma once

#include <cstddef>
#include <memory>

namespace kiln::detail::cpu {

inline constexpr std::size_t cache_line_bytes = 64;

/// Uninitialised working memory for one task, aligned to a cache line. Unless large, it is on the stack,
/// which is as cheap as a thread-local buffer and still works after thread-locals have been destroyed.
class Scratch {
 public:
  explicit Scratch(std::size_t bytes) {
    if (bytes <= sizeof(local_)) return;
    // glibc cannot reuse a freed aligned block for an equal request, so those would grow the heap.
    std::size_t room = bytes + cache_line_bytes;
    heap_.reset(static_cast<std::byte*>(::operator new(room)));
    void* start = heap_.get();
    data_ = static_cast<std::byte*>(std::align(cache_line_bytes, bytes, start, room));
  }

  std::byte* data() { return data_ != nullptr ? data_ : local_; }

 private:
  struct Delete {
    void operator()(std::byte* memory) const { ::operator delete(memory); }
  };

  std::unique_ptr<std::byte, Delete> heap_;
  std::byte* data_ = nullptr;
  alignas(cache_line_bytes) std::byte local_[32 << 10];
};

}  // namespace kiln::detail::cpu
