#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <span>

#include "core/fork.hpp"
#include "cuda/api/context.hpp"

namespace kiln::detail::cuda {

/// Copies between host and device through pinned memory, which the GPU reads and writes by itself. The host
/// fills or empties one piece while the GPU moves another. Any thread may call.
class Transfers {
 public:
  explicit Transfers(const PrimaryContext& context) : context_(context) {}

  /// Waits only if the GPU is a whole ring of stages behind.
  void upload(std::span<const std::byte> source, std::byte* target);
  void download(const std::byte* source, std::span<std::byte> target);
  void download_together(std::span<const Driver::Download> downloads);

 private:
  /// A staging buffer stays in the host's cache, yet is large enough to hide a copy's fixed cost.
  static constexpr std::size_t stage_bytes = std::size_t{2} << 20;

  struct Stage {
    Stage();
    std::byte* data() const { return static_cast<std::byte*>(memory.get()); }

    Owned<void*> memory;
    /// This is recorded after the last copy that uses the memory.
    Event done;
  };

  /// Pinning is slow, so a stage is made when it is first needed.
  static Stage& get(std::optional<Stage>& stage) { return stage ? *stage : stage.emplace(); }

  /// Returns pinned memory for an upload of at most `stage_bytes`.
  std::byte* reserve(std::size_t bytes);

  const PrimaryContext& context_;

  Mutex upload_mutex_;
  std::array<std::optional<Stage>, 16> upload_ring_;
  std::size_t current_stage_ = 0;
  std::size_t bytes_used_ = 0;

  Mutex download_mutex_;
  std::array<std::optional<Stage>, 2> download_ring_;
};

}  // namespace kiln::detail::cuda
