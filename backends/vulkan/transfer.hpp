#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "core/fork.hpp"
#include "runtime/driver.hpp"
#include "vulkan/api/memory.hpp"
#include "vulkan/api/stream.hpp"

namespace kiln::detail::vulkan {

/// Copies between host and device through mapped memory. The host fills or empties one piece while the device
/// moves another. Any thread may call.
class Transfers {
 public:
  Transfers(LogicalDevice& context, Stream& stream, const TensorMemory& memory)
      : context_(context), stream_(stream), memory_(memory) {}

  /// Waits only if the device is many submissions behind.
  void upload(std::span<const std::byte> source, std::byte* target);
  /// Waits for all work so far.
  void download(const std::byte* source, std::span<std::byte> target);
  void download_together(std::span<const Driver::Download> downloads);

 private:
  LogicalDevice& context_;
  Stream& stream_;
  const TensorMemory& memory_;

  Mutex download_mutex_;
  /// This staging buffer holds two pieces, so that the copies overlap.
  std::optional<Allocation> downloads_;
};

}  // namespace kiln::detail::vulkan
