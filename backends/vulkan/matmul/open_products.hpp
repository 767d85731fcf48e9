#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/run/open_product.hpp"
#include "vulkan/matmul/products.hpp"

namespace kiln::detail::vulkan {

/// The product shaders with an `EpilogueProgram`. They compete with a plain product and a separate nest. Any
/// thread may call.
class OpenProducts final : public runtime::ProductKernels {
 public:
  OpenProducts(LogicalDevice& context, Compiler& compiler, Stream& stream)
      : context_(context), stream_(stream), pipelines_(context, compiler, stream) {}

 private:
  struct Key {
    ProductKey product;
    ir::NestRef nest;
    std::vector<std::int64_t> program;

    friend bool operator==(const Key&, const Key&) = default;
  };

  bool fills_device(std::int64_t rows, std::int64_t columns) const override;
  std::vector<std::string> kernels_for(const runtime::OpenProduct& open) const override;
  bool launch(const runtime::OpenProduct& open, std::string_view name) override;

  std::optional<Tiling> tiling_for(const runtime::OpenProduct& open) const;

  LogicalDevice& context_;
  Stream& stream_;
  PipelineCache<Key> pipelines_;
};

}  // namespace kiln::detail::vulkan
