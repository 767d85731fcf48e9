#pragma once

#include <cstddef>
#include <mutex>
#include <optional>
#include <span>

#include "core/fork.hpp"
#include "vulkan/memory.hpp"
#include "vulkan/stream.hpp"

namespace kiln::detail::vulkan {

/// Copies between host and device through mapped memory. The host fills or empties one piece while the device
/// moves another. Any thread may call.
class Transfers {
 public:
  Transfers(Context& context, Stream& stream, const TensorMemory& memory)
      : context_(context), stream_(stream), memory_(memory) {}

  /// Waits only if the device is many submissions behind.
  void upload(std::span<const std::byte> source, std::byte* target);
  /// Waits for all work so far.
  void download(const std::byte* source, std::span<std::byte> target);

 private:
  Context& context_;
  Stream& stream_;
  const TensorMemory& memory_;

  Mutex download_mutex_;
  /// Room for two pieces.
  std::optional<Allocation> downloads_;
};

}  // namespace kiln::detail::vulkan
