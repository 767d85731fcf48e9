#pragma once

#include <memory>
#include <span>
#include <string>

#include "kiln/core/append_only_map.hpp"
#include "runtime/engine.hpp"
#include "vulkan/stream.hpp"

namespace kiln::detail::vulkan {

/// Runs attention and its gradient in f16 on the matrix units, and keeps the pipelines. Any thread may call.
class Attentions {
 public:
  Attentions(Context& context, Compiler& compiler, Stream& stream)
      : context_(context), compiler_(compiler), stream_(stream) {}

  bool takes(const ops::Call& call, const TensorSpec& query, const TensorSpec& key,
             const TensorSpec& value) const;

  /// Nothing, unless it `takes` the call.
  runtime::Arrays run(runtime::Engine& engine, const ops::Call& call,
                      std::span<const runtime::ArrayRef> inputs);

 private:
  Context& context_;
  Compiler& compiler_;
  Stream& stream_;
  /// By their macros.
  AppendOnlyMap<std::string, std::unique_ptr<Pipeline>, 64> pipelines_;
};

}  // namespace kiln::detail::vulkan
