#pragma once

#include <memory>
#include <span>

#include "cuda/compile/module.hpp"
#include "cuda/matmul/product_kernels.hpp"
#include "runtime/cache/compile_pool.hpp"
#include "runtime/cache/device_cache.hpp"

namespace kiln::detail::cuda {

/// A device's kernels for products with open ends. They compete with the library's product and separate
/// nests. Any thread may call.
class OpenProducts final : public runtime::ProductKernels {
 public:
  OpenProducts(const PrimaryContext& context, Compiler& compiler) : context_(context), compiler_(compiler) {}

  /// This is `runtime::OpenProductDriver::rehearse_open_product`.
  void rehearse(runtime::Engine& stage, const ops::Call& call, std::span<const runtime::ArrayRef> inputs,
                std::vector<runtime::Compilation>& missing);

 private:
  struct Kernel {
    Kernel(const PrimaryContext& context, const std::string& image, const ProductVariant& variant);

    Module module;
    Function function;
    int resident_blocks;
  };

  bool fills_device(std::int64_t rows, std::int64_t columns) const override;
  std::vector<std::string> kernels_for(const runtime::OpenProduct& open) const override;
  bool launch(const runtime::OpenProduct& open, std::string_view name) override;

  std::vector<ProductVariant> variants_for(const runtime::OpenProduct& open) const;
  std::shared_ptr<const Kernel> kernel(const ProductVariant& variant);

  const PrimaryContext& context_;
  Compiler& compiler_;
  runtime::DeviceCache<ProductVariant, const Kernel> kernels_{module_cache_bytes};
  /// The kernels that a rehearsal has listed, since each layer of a model would list them again.
  BoundedCache<ProductVariant, const bool> listed_{std::size_t{1} << 20};
};

}  // namespace kiln::detail::cuda
