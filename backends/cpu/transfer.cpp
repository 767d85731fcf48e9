#include "cpu/driver.hpp"

#include <algorithm>

namespace kiln::detail::cpu {

// The copy is single-threaded, so that a data loader's workers do not compete with training for the pool.
void transfer(const std::byte* source, std::byte* target, std::size_t bytes) {
  std::copy_n(source, bytes, target);
}

}  // namespace kiln::detail::cpu
