#pragma once

#include <cstddef>

#include "kiln/core/ref.hpp"

namespace kiln::detail::runtime {

/// Device memory from a pool, aligned to 256 bytes. It returns to the pool with its last reference.
class Buffer : public RefCounted {
 public:
  std::byte* address() const { return address_; }

 private:
  std::byte* address_ = nullptr;
};

}  // namespace kiln::detail::runtime
