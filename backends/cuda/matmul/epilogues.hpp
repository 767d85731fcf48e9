#pragma once

#include <memory>
#include <span>

#include "cuda/compile/module.hpp"
#include "cuda/matmul/product_kernels.hpp"
#include "runtime/cache/compile_pool.hpp"
#include "runtime/cache/device_cache.hpp"

namespace kiln::detail::cuda {

/// A device's products with an epilogue. Its own kernels compete with the library's product followed by the
/// nest. Any thread may call.
class Epilogues {
 public:
  Epilogues(const PrimaryContext& context, Compiler& compiler) : context_(context), compiler_(compiler) {}

  /// These are `runtime::EpilogueDriver`'s.
  runtime::Arrays run(runtime::Engine& engine, const ops::Call& call, std::span<runtime::ArrayRef> inputs);
  void rehearse(runtime::Engine& stage, const ops::Call& call, std::span<const runtime::ArrayRef> inputs,
                std::vector<runtime::Compilation>& missing);

 private:
  struct Kernel {
    Kernel(const PrimaryContext& context, const std::string& image, const ProductVariant& variant);

    Module module;
    Function function;
    int resident_blocks;
  };

  /// The tilings that may gain, or all if a candidate is forced.
  std::vector<ProductTiling> tilings_for(const std::optional<runtime::MatrixProduct>& product) const;
  runtime::Candidates candidates(const runtime::Operands& operands, const runtime::MatrixProduct& product);
  runtime::Arrays run_own(runtime::Engine& engine, const ops::Call& call, std::span<runtime::ArrayRef> inputs,
                          const ProductTiling& tiling);
  void launch(const runtime::MatrixProduct& product, runtime::Epilogue& epilogue,
              const ProductVariant& variant);
  std::shared_ptr<const Kernel> kernel(const ProductVariant& variant);

  const PrimaryContext& context_;
  Compiler& compiler_;
  runtime::DeviceCache<ProductVariant, const Kernel> kernels_{module_cache_bytes};
  /// The kernels that a rehearsal has listed, since each layer of a model would list them again.
  BoundedCache<ProductVariant, const bool> listed_{std::size_t{1} << 20};
};

}  // namespace kiln::detail::cuda
