#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

#include "runtime/cache/disk_cache.hpp"
#include "vulkan/api/capabilities.hpp"
#include "vulkan/compile/shader.hpp"
#include "vulkan/compile/spirv.hpp"

namespace kiln::detail::vulkan {

/// Turns shaders into SPIR-V with glslang, and keeps the results on disk. Any thread may call.
class Compiler {
 public:
  explicit Compiler(runtime::DiskCache cache) : cache_(std::move(cache)) {}

  Spirv compile(const Shader& shader, const Capabilities& device);

  const runtime::DiskCache& cache() const { return cache_; }
  /// How many shaders were not in the cache.
  std::int64_t compilations() const { return compilations_.load(std::memory_order_relaxed); }

 private:
  runtime::DiskCache cache_;
  std::atomic<std::int64_t> compilations_{0};
};

}  // namespace kiln::detail::vulkan
