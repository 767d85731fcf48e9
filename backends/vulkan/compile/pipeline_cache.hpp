#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <utility>

#include "runtime/cache/device_cache.hpp"
#include "vulkan/api/stream.hpp"

namespace kiln::detail::vulkan {

/// The dtype of a shader's cooperative matrices, and its macros.
using MatrixShaderKey = std::pair<DType, std::string>;

/// The pipelines of a hand-written shader, each compiled when it is first needed. Any thread may call.
template <class Key>
class PipelineCache {
 public:
  PipelineCache(LogicalDevice& context, Compiler& compiler, Stream& stream)
      : context_(context), compiler_(compiler), stream_(stream) {}

  /// The pipeline under `key`, of the `Shader` that `write()` returns. The caller keeps it until its launch
  /// is queued.
  template <class Write>
  std::shared_ptr<const Pipeline> get(const Key& key, std::size_t hash, const Write& write) {
    return cache_.find_or_make(key, hash, [&] {
      const auto made = std::make_shared<const Entry>(context_, compiler_, stream_, write());
      return CacheEntry<const Pipeline>{{made, &made->pipeline}, entry_bytes};
    });
  }

 private:
  struct Entry {
    Entry(LogicalDevice& context, Compiler& compiler, Stream& used_on, const Shader& shader)
        : stream(used_on), pipeline(context, compiler, shader) {}
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry() { stream.drain(); }

    Stream& stream;
    Pipeline pipeline;
  };

  /// Vulkan does not tell what a pipeline takes. These shaders are unrolled, and far larger than generated
  /// ones.
  static constexpr std::size_t entry_bytes = std::size_t{512} << 10;

  LogicalDevice& context_;
  Compiler& compiler_;
  Stream& stream_;
  runtime::DeviceCache<Key, const Pipeline> cache_{std::size_t{256} << 20};
};

}  // namespace kiln::detail::vulkan
