#pragma once

#include <cstddef>
#include <memory>
#include <new>

namespace kiln::detail::cpu {

inline constexpr std::size_t cache_line_bytes = 64;

/// Uninitialised working memory for one task, aligned to a cache line. Unless large, it is on the stack,
/// which is as cheap as a thread-local buffer and still works after thread-locals have been destroyed.
class Scratch {
 public:
  explicit Scratch(std::size_t bytes) {
    if (bytes > sizeof(local_)) heap_.reset(static_cast<std::byte*>(::operator new(bytes, alignment)));
  }

  std::byte* data() { return heap_ ? heap_.get() : local_; }

 private:
  static constexpr std::align_val_t alignment{cache_line_bytes};

  struct Delete {
    void operator()(std::byte* memory) const { ::operator delete(memory, alignment); }
  };

  std::unique_ptr<std::byte, Delete> heap_;
  alignas(cache_line_bytes) std::byte local_[32 << 10];
};

}  // namespace kiln::detail::cpu
