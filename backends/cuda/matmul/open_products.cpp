#include "cuda/matmul/open_products.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/arithmetic.hpp"
#include "cuda/api/tensor_map.hpp"

namespace kiln::detail::cuda {
namespace {

using runtime::ArrayRef;
using runtime::Epilogue;
using runtime::MatrixProduct;
using runtime::OpenProduct;
using runtime::TileNest;

/// This mirrors `Problem` of kernels/product_tiles.cuh, whose list of operands is only as long as it needs.
struct Problem {
  struct Factor {
    std::byte* data;
    std::int64_t stride;
  };
  struct Operand {
    std::byte* data = nullptr;
    std::int64_t row_stride = 0;
    ir::Word word = 0;
  };
  static constexpr std::size_t most_operands = 128;

  Factor a, b;
  std::byte* bias;
  int rows, columns, depth;
  int run_length, runs, band, row_tiles, column_tiles;
  std::array<Operand, most_operands> operands;
};

/// The longest run that leaves the blocks no less evenly loaded than single tiles would.
int run_length_for(int row_tiles, int column_tiles, int blocks) {
  const auto turns = [&](int length) {
    return ceil_div<std::int64_t>(std::int64_t{ceil_div(row_tiles, length)} * column_tiles, blocks) * length;
  };
  int length = static_cast<int>(std::min<std::int64_t>({turns(1), row_tiles, 64}));
  while (turns(length) > turns(1)) --length;
  return length;
}

/// Lists them as `NestVariant::parameter_count` says, and returns the end of the list.
Problem::Operand* list_operands(Problem::Operand* next, const TileNest& given, bool reads_product) {
  const ir::Nest& nest = *given.nest;
  for (std::size_t i = 0; i < nest.outputs.size(); ++i) {
    const TileNest::Operand& output = given.operands[nest.inputs.size() + i];
    const ir::Nest::Instruction& value = nest.body[nest.outputs[i].value];
    *next++ = {output.data, output.row_stride,
               nest.outputs[i].per_row ? ir::identity(value.fn, value.dtype) : 0};
  }
  if (reads_product) *next++ = {};
  for (const TileNest::Operand& input : std::span(given.operands).first(nest.inputs.size())) {
    if (input.kind != TileNest::Operand::Kind::product)
      *next++ = {input.data, input.row_stride, static_cast<ir::Word>(input.start)};
  }
  for (const ir::Word argument : given.arguments) *next++ = {.word = argument};
  return next;
}

void list_operands(Problem& problem, const OpenProduct& open) {
  Problem::Operand* next = problem.operands.data();
  if (open.epilogue.stores_product()) *next++ = {open.epilogue.product_memory(), problem.columns};
  next = list_operands(next, open.epilogue, /*reads_product=*/true);
  if (open.prologue != nullptr) list_operands(next, *open.prologue, /*reads_product=*/false);
}

CUtensorMap tensor_map_of(const MatrixProduct::Factor& factor, std::int64_t kept, std::int64_t depth) {
  return block_tensor_map(factor.data, factor.is_k_major ? std::array{depth, kept} : std::array{kept, depth},
                          {&factor.stride, 1});
}

}  // namespace

OpenProducts::Kernel::Kernel(const PrimaryContext& context, const std::string& image,
                             const ProductVariant& variant)
    : module(context, image),
      function(module.function("kiln_product", variant.threads(),
                               {.shared_bytes = variant.shared_bytes(), .starts_early = true})),
      resident_blocks(function.resident_blocks()) {}

std::shared_ptr<const OpenProducts::Kernel> OpenProducts::kernel(const ProductVariant& variant) {
  return kernels_.find_or_make(variant, variant.hash(), [&] {
    const auto made =
        std::make_shared<const Kernel>(context_, compiler_.image("product", variant.source()), variant);
    return CacheEntry<const Kernel>{made, made->module.bytes()};
  });
}

// The library cuts a product of fewer tiles along its sum, and its result stays in the cache anyway.
bool OpenProducts::fills_device(std::int64_t rows, std::int64_t columns) const {
  return rows * columns >= std::int64_t{ProductTiling::rows} * std::min<std::int64_t>(columns, 128) *
                               context_.gpu().multiprocessors;
}

std::vector<ProductVariant> OpenProducts::variants_for(const OpenProduct& open) const {
  const auto count = [](const TileNest* nest) {
    return nest != nullptr ? nest->operands.size() + nest->arguments.size() : 0;
  };
  std::vector<ProductVariant> variants;
  if (2 + count(&open.epilogue) + count(open.prologue) > Problem::most_operands) return variants;
  for (const ProductTiling& tiling : ProductTiling::all_for(open, context_.gpu().sm)) {
    if (std::optional<ProductVariant> variant = ProductVariant::of(open, tiling))
      variants.push_back(*std::move(variant));
  }
  return variants;
}

std::vector<std::string> OpenProducts::kernels_for(const OpenProduct& open) const {
  std::vector<std::string> names;
  for (const ProductVariant& variant : variants_for(open)) names.push_back(variant.tiling.name());
  return names;
}

bool OpenProducts::launch(const OpenProduct& open, std::string_view name) {
  const std::vector<ProductVariant> variants = variants_for(open);
  const auto found =
      std::ranges::find(variants, name, [](const ProductVariant& own) { return own.tiling.name(); });
  if (found == variants.end()) return false;
  const ProductVariant& variant = *found;
  const MatrixProduct& product = open.product;
  Epilogue& epilogue = open.epilogue;

  // So many columns of tiles run at once, which with their rows reads about the least of the two factors.
  constexpr int widest_band = 16;
  const std::shared_ptr<const Kernel> loaded = kernel(variant);
  const auto rows = static_cast<int>(product.rows);
  const auto columns = static_cast<int>(product.columns);
  const int row_tiles = ceil_div(rows, ProductTiling::rows);
  const int column_tiles = ceil_div(columns, variant.tiling.columns);
  const int run_length = run_length_for(row_tiles, column_tiles, loaded->resident_blocks);
  const int runs = ceil_div(row_tiles, run_length);
  Problem problem{{product.a.data, product.a.stride},
                  {product.b.data, product.b.stride},
                  product.bias,
                  rows,
                  columns,
                  static_cast<int>(product.depth),
                  run_length,
                  runs,
                  std::min(column_tiles, widest_band),
                  row_tiles,
                  column_tiles,
                  {}};
  epilogue.allocate_parts(epilogue.lines == Epilogue::Lines::rows
                              ? ceil_div(columns, variant.epilogue.patch_columns())
                              : runs * variant.epilogue.warps_down());
  list_operands(problem, open);

  const int blocks = std::min(runs * column_tiles, loaded->resident_blocks);
  if (variant.tiling.is_for_hopper()) {
    const PrimaryContext::Scope scope(context_);
    loaded->function.launch_with(blocks, problem, tensor_map_of(product.a, rows, product.depth),
                                 tensor_map_of(product.b, columns, product.depth));
  } else {
    loaded->function.launch_with(blocks, problem);
  }
  return true;
}

void OpenProducts::rehearse(runtime::Engine& stage, const ops::Call& call, std::span<const ArrayRef> inputs,
                            std::vector<runtime::Compilation>& missing) {
  if (!is_worth_trying(call)) return;
  runtime::inspect(stage, call, inputs, [&](const OpenProduct& open) {
    for (const ProductVariant& variant : variants_for(open)) {
      listed_.find_or_make(variant, variant.hash(), [&] {
        missing.emplace_back([this, variant] { kernel(variant); });
        return CacheEntry<const bool>{std::make_shared<const bool>(), ir::bytes_of(*variant.epilogue.nest)};
      });
    }
  });
}

}  // namespace kiln::detail::cuda
