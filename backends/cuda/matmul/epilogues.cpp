#include "cuda/matmul/epilogues.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "core/arithmetic.hpp"
#include "cuda/api/tensor_map.hpp"
#include "runtime/precision.hpp"

namespace kiln::detail::cuda {
namespace {

using runtime::ArrayRef;
using runtime::Arrays;
using runtime::Epilogue;
using runtime::MatrixProduct;

/// This mirrors `Problem` of kernels/epilogue.cuh, whose list of operands is only as long as it needs.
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

void list_operands(Problem& problem, const Epilogue& epilogue) {
  const ir::Nest& nest = epilogue.nest();
  auto* next = problem.operands.data();
  if (epilogue.stored_product() != nullptr) *next++ = {epilogue.stored_product(), problem.columns};
  for (std::size_t i = 0; i < nest.outputs.size(); ++i) {
    const Epilogue::Operand& output = epilogue.operands()[nest.inputs.size() + i];
    const ir::Nest::Instruction& value = nest.body[nest.outputs[i].value];
    *next++ = {output.data, output.row_stride,
               nest.outputs[i].per_row ? ir::identity(value.fn, value.dtype) : 0};
  }
  *next++ = {};
  for (const Epilogue::Operand& input : epilogue.operands().first(nest.inputs.size())) {
    if (input.kind != Epilogue::Operand::Kind::product)
      *next++ = {input.data, input.row_stride, static_cast<ir::Word>(input.start)};
  }
  for (const ir::Word argument : epilogue.arguments()) *next++ = {.word = argument};
}

CUtensorMap tensor_map_of(const MatrixProduct::Factor& factor, std::int64_t kept, std::int64_t depth) {
  return block_tensor_map(factor.data, factor.is_k_major ? std::array{depth, kept} : std::array{kept, depth},
                          {&factor.stride, 1});
}

std::optional<ProductVariant> variant_of(const MatrixProduct& product, const Epilogue& epilogue,
                                         const ProductTiling& tiling) {
  if (2 + epilogue.operands().size() + epilogue.arguments().size() > Problem::most_operands)
    return std::nullopt;
  return ProductVariant::of(product, epilogue, tiling);
}

/// A second reference to each input keeps a trial from overwriting it.
std::vector<ArrayRef> shared(std::span<const ArrayRef> inputs) { return {inputs.begin(), inputs.end()}; }

/// Calls `visit` with the variant of each tiling that takes the epilogue. Nothing runs.
void for_each_variant(runtime::Engine& engine, const ops::Call& call, std::span<const ArrayRef> inputs,
                      const MatrixProduct& product, std::span<const ProductTiling> tilings,
                      const std::function<void(const ProductVariant&)>& visit) {
  std::vector<ArrayRef> own = shared(inputs);
  run_as_epilogue(engine, call, own, product, [&](Epilogue& epilogue) {
    for (const ProductTiling& tiling : tilings) {
      if (const std::optional<ProductVariant> variant = variant_of(product, epilogue, tiling))
        visit(*variant);
    }
    return false;
  });
}

bool is_forced() { return !runtime::Precision::current().forced(TunedOp::epilogue).empty(); }

}  // namespace

Epilogues::Kernel::Kernel(const PrimaryContext& context, const std::string& image,
                          const ProductVariant& variant)
    : module(context, image),
      function(module.function("kiln_product", variant.tiling.threads(),
                               {.shared_bytes = variant.shared_bytes(), .starts_early = true})),
      resident_blocks(function.resident_blocks()) {}

std::shared_ptr<const Epilogues::Kernel> Epilogues::kernel(const ProductVariant& variant) {
  return kernels_.find_or_make(variant, variant.hash(), [&] {
    const auto made =
        std::make_shared<const Kernel>(context_, compiler_.image("product", variant.source()), variant);
    return CacheEntry<const Kernel>{made, made->module.bytes()};
  });
}

std::vector<ProductTiling> Epilogues::tilings_for(const std::optional<MatrixProduct>& product) const {
  if (!product) return {};
  std::vector<ProductTiling> tilings = ProductTiling::all_for(*product, context_.gpu().sm);
  if (is_forced()) return tilings;
  // The library cuts a product of fewer tiles along its sum, and its result stays in the cache anyway.
  std::erase_if(tilings, [&](const ProductTiling& tiling) {
    return product->rows * product->columns <
           std::int64_t{ProductTiling::rows} * tiling.columns * context_.gpu().multiprocessors;
  });
  return tilings;
}

void Epilogues::launch(const MatrixProduct& product, Epilogue& epilogue, const ProductVariant& variant) {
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
  epilogue.allocate_parts(epilogue.lines() == Epilogue::Lines::rows
                              ? ceil_div(columns, variant.patch_columns())
                              : runs * variant.warps_down());
  list_operands(problem, epilogue);

  const int blocks = std::min(runs * column_tiles, loaded->resident_blocks);
  if (!variant.tiling.is_for_hopper()) return loaded->function.launch_with(blocks, problem);
  const PrimaryContext::Scope scope(context_);
  loaded->function.launch_with(blocks, problem, tensor_map_of(product.a, rows, product.depth),
                               tensor_map_of(product.b, columns, product.depth));
}

Arrays Epilogues::run_own(runtime::Engine& engine, const ops::Call& call, std::span<ArrayRef> inputs,
                          const ProductTiling& tiling) {
  const MatrixProduct product = *MatrixProduct::of(*epilogue_in(call.op), inputs);
  return run_as_epilogue(engine, call, inputs, product, [&](Epilogue& epilogue) {
    const std::optional<ProductVariant> variant = variant_of(product, epilogue, tiling);
    if (!variant) return false;
    launch(product, epilogue, *variant);
    engine.launcher().count_launches();
    epilogue.finish();
    return true;
  });
}

runtime::Candidates Epilogues::candidates(const runtime::Operands& operands, const MatrixProduct& product) {
  const auto separate = [](const runtime::Operands& given, const Ref<runtime::Allocation>& /*workspace*/) {
    std::vector<ArrayRef> inputs = shared(given.inputs);
    run_separately(given.engine, given.call, inputs);
  };
  runtime::Candidates candidates{{"separate", separate}};
  for_each_variant(operands.engine, operands.call, operands.inputs, product, tilings_for(product),
                   [&](const ProductVariant& variant) {
                     const auto own = [this, tiling = variant.tiling](
                                          const runtime::Operands& given,
                                          const Ref<runtime::Allocation>& /*workspace*/) {
                       std::vector<ArrayRef> inputs = shared(given.inputs);
                       run_own(given.engine, given.call, inputs, tiling);
                     };
                     candidates.push_back({variant.tiling.name(), own});
                   });
  return candidates;
}

Arrays Epilogues::run(runtime::Engine& engine, const ops::Call& call, std::span<ArrayRef> inputs) {
  const FusedEpilogue& op = *epilogue_in(call.op);
  const std::optional<MatrixProduct> product = MatrixProduct::of(op, inputs);
  const std::vector<ProductTiling> tilings = tilings_for(product);
  if (tilings.empty()) return {};

  // Nothing reads or writes this stand-in, which tells the tuner the product's shape.
  const auto stand_in = ArrayRef::make(Ref<runtime::Allocation>::make(nullptr),
                                       Layout::dense(op.product_spec.shape), product->dtype);
  ArrayRef unused;
  const runtime::Operands operands{engine, call, inputs, *stand_in, &unused};
  const std::string winner = engine.tuner().pick(operands, [&] { return candidates(operands, *product); });
  const auto tiling = std::ranges::find(tilings, winner, &ProductTiling::name);
  return tiling != tilings.end() ? run_own(engine, call, inputs, *tiling) : Arrays();
}

void Epilogues::rehearse(runtime::Engine& stage, const ops::Call& call, std::span<const ArrayRef> inputs,
                         std::vector<runtime::Compilation>& missing) {
  const std::optional<MatrixProduct> product = MatrixProduct::of(*epilogue_in(call.op), inputs);
  const std::vector<ProductTiling> tilings = tilings_for(product);
  if (tilings.empty()) return;
  for_each_variant(stage, call, inputs, *product, tilings, [&](const ProductVariant& variant) {
    listed_.find_or_make(variant, variant.hash(), [&] {
      missing.emplace_back([this, variant] { kernel(variant); });
      return CacheEntry<const bool>{std::make_shared<const bool>(), ir::bytes_of(*variant.nest)};
    });
  });
}

}  // namespace kiln::detail::cuda
