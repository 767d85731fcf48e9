#pragma once

#include <cstdint>
#include <memory>

#include "common/attention_call.hpp"
#include "core/arithmetic.hpp"
#include "cuda/attention/row_tiling.hpp"
#include "cuda/compile/dialect.hpp"
#include "cuda/compile/module.hpp"
#include "runtime/cache/device_cache.hpp"

// Launches of the kernels that are built on kernels/row_tiles.cuh.
namespace kiln::detail::cuda {

/// The kernels of one device, each compiled when it is first needed. A `Variant` has a `name`, a `hash()`, a
/// `tiling()`, and a `source()` that holds `kiln_rows`. Any thread may call.
template <class Variant>
class RowKernels {
 public:
  RowKernels(const PrimaryContext& context, Compiler& compiler) : context_(context), compiler_(compiler) {}

  int sm() const { return context_.gpu().sm; }

  /// Launches one block for each tile of the `rows` of each of the `heads`.
  template <class Problem>
  void launch(const Variant& variant, std::int64_t heads, std::int64_t rows, const Problem& problem) {
    const auto kernel = kernels_.find_or_make(variant, variant.hash(), [&] {
      const auto made = std::make_shared<const Kernel>(
          context_, compiler_.image(Variant::name, variant.source()), *variant.tiling());
      return CacheEntry<const Kernel>{made, made->module.bytes()};
    });
    kernel->function.launch_with(heads * ceil_div(rows, kernel->block_rows), problem);
  }

 private:
  struct Kernel {
    Kernel(const PrimaryContext& context, const std::string& image, const RowTiling& tiling)
        : module(context, image),
          function(module.function("kiln_rows", tiling.warps * warp_size,
                                   {.shared_bytes = tiling.shared_bytes, .starts_early = true})),
          block_rows(tiling.block_rows()) {}

    Module module;
    Function function;
    std::int64_t block_rows;
  };

  const PrimaryContext& context_;
  Compiler& compiler_;
  runtime::DeviceCache<Variant, const Kernel> kernels_{module_cache_bytes};
};

}  // namespace kiln::detail::cuda
