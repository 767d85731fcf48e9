#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "model.hpp"

namespace bdh {

struct Training {
  std::int64_t steps = 3000;
  std::int64_t validate_every = 300;
  std::int64_t batch = 32;
  std::int64_t context = 512;
  double lr = 1e-3;
  double weight_decay = 0.1;
  std::optional<kiln::DType> autocast;
  std::int64_t seed = 0;
};

/// What a Vulkan device makes of `FusedKernels`, for training or for inference.
struct Overrides {
  std::optional<bool> recurrent;
  std::optional<bool> rollout;
};

/// The first three are `kiln::Vulkan::Options`, which a build without Vulkan lacks.
struct VulkanSettings {
  std::string backend = "auto";
  std::int64_t tasks_max = 32;
  std::string memory = "subslices";
  Overrides training;
  Overrides inference;
};

enum class Phase : std::uint8_t { training, inference };

/// All that a TOML file says. bdh.toml lists the keys.
struct Settings {
  Config model;
  FusedKernels fused_kernels;
  Training training;
  VulkanSettings vulkan;

  /// A mistake is an `Error` that gives `source`, the line and what is allowed there.
  static Settings parse(std::string_view text, const std::string& source);

  /// `fused_kernels` after the overrides for the device of that name.
  FusedKernels fused_kernels_for(std::string_view device, Phase phase) const;
};

/// Whether the name is `vulkan` or `wgpu` in any case, alone or with an index or a variant.
bool is_vulkan(std::string_view device);

/// Gives a Vulkan device its options, before its first use. Any other device is left alone.
void configure(const kiln::Device& device, const VulkanSettings& settings);

}  // namespace bdh
