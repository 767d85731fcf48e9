#pragma once

#include <cstddef>

#if defined(__SANITIZE_ADDRESS__)
#define KILN_ADDRESS_SANITIZER
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define KILN_ADDRESS_SANITIZER
#endif
#endif

#if defined(KILN_ADDRESS_SANITIZER)
#include <sanitizer/asan_interface.h>
#endif

// Tells AddressSanitizer which parts of pooled host memory belong to no tensor. It would otherwise miss every
// overrun and every use after free within the pool.
namespace kiln::detail {

#if defined(KILN_ADDRESS_SANITIZER)
inline constexpr bool has_address_sanitizer = true;
inline void poison(const std::byte* address, std::size_t bytes) {
  __asan_poison_memory_region(address, bytes);
}
inline void unpoison(const std::byte* address, std::size_t bytes) {
  __asan_unpoison_memory_region(address, bytes);
}
#else
inline constexpr bool has_address_sanitizer = false;
inline void poison(const std::byte* /*address*/, std::size_t /*bytes*/) {}
inline void unpoison(const std::byte* /*address*/, std::size_t /*bytes*/) {}
#endif

}  // namespace kiln::detail
