#include "cuda/matmul/product_kernels.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "codegen/matrix_nest.hpp"
#include "core/hash.hpp"
#include "cuda/compile/dialect.hpp"
#include "cuda/kernels/sources.hpp"

namespace kiln::detail::cuda {
namespace {

using runtime::Epilogue;
using runtime::MatrixProduct;
using Kind = Epilogue::Operand::Kind;

constexpr int line_bytes = 128;
constexpr int access_bytes = 16;

int bytes_of(const ir::Nest& nest, std::size_t operand) {
  return static_cast<int>(size_of(nest.dtype_of(operand)));
}

/// A block can have this much on every GPU of the architecture.
int most_shared_bytes(int sm) { return (sm == 90 ? 227 : sm == 80 ? 163 : 99) << 10; }

/// Both TMA and `cp.async` move aligned chunks, but only TMA can cut one at a line's end.
bool suits_copies(const MatrixProduct::Factor& factor, std::int64_t kept, std::int64_t depth, int sm) {
  return std::bit_cast<std::uintptr_t>(factor.data) % access_bytes == 0 && factor.stride % 8 == 0 &&
         (sm == 90 || (factor.is_k_major ? depth : kept) % 8 == 0);
}

/// The widest vector that every operand is aligned for, and that takes one access of a whole matrix.
int choose_width(const MatrixProduct& product, const Epilogue& epilogue) {
  // A thread keeps each column's own inputs and sums in registers.
  const auto held = std::ranges::count_if(epilogue.operands(), [&](const Epilogue::Operand& operand) {
    return operand.kind == Kind::partial ? epilogue.lines() == Epilogue::Lines::columns
                                         : operand.has_columns && operand.row_stride == 0;
  });
  std::int64_t multiples = (held > 6 ? 4 : 8) | product.columns;
  for (std::size_t i = 0; i < epilogue.operands().size(); ++i) {
    const Epilogue::Operand& operand = epilogue.operands()[i];
    if (!operand.has_columns) continue;
    multiples |= operand.row_stride | operand.start;
    if (operand.kind == Kind::index) continue;
    const int bytes = bytes_of(epilogue.nest(), i);
    multiples |=
        static_cast<std::int64_t>(std::bit_cast<std::uintptr_t>(operand.data) % access_bytes) / bytes;
    if (operand.row_stride != 0) multiples |= access_bytes / bytes;
  }
  return static_cast<int>(multiples & -multiples);
}

/// The shared memory that all threads' loads of an operand take for one row each.
int slot_bytes(const ProductVariant& variant, std::size_t operand) {
  const auto [kind, has_rows, has_columns] = variant.operands[operand];
  if (kind != Kind::input || !has_rows) return 0;
  return 32 * variant.tiling.epilogue_warps() * (has_columns ? variant.width : 1) *
         bytes_of(*variant.nest, operand);
}

int slot_bytes_before(const ProductVariant& variant, std::size_t end) {
  int bytes = 0;
  for (std::size_t operand = 0; operand < end; ++operand) bytes += slot_bytes(variant, operand);
  return bytes;
}

int queue_bytes(const ProductVariant& variant) {
  return variant.rows_ahead * slot_bytes_before(variant, variant.operands.size());
}

/// Sets the depths of the two pipelines, which share the memory. Returns false if too little is left for
/// either.
bool choose_depths(ProductVariant& variant) {
  const int steps =
      ProductTiling::rows / variant.warps_down() * variant.patch_columns() / (32 * variant.width);
  const bool is_wide = variant.tiling.columns == 256;
  // With two stages, two blocks fit on a multiprocessor of sm_80, and one's epilogue overlaps the other's
  // products.
  const int most_stages = variant.tiling.is_for_hopper() ? 4 : variant.tiling.sm == 80 ? 2 : 3;
  for (const int least_rows : {std::min(steps, 4), 2}) {
    for (variant.stages = most_stages; variant.stages >= (is_wide ? 3 : 2); --variant.stages) {
      for (variant.rows_ahead = std::min(steps, 8); variant.rows_ahead >= least_rows;
           variant.rows_ahead /= 2) {
        if (variant.shared_bytes() <= most_shared_bytes(variant.tiling.sm)) return true;
      }
    }
  }
  return false;
}

/// The nest's body as a function of one element, which gives the terms of its reductions in their place.
ir::DeviceProgram point_function(const ProductVariant& variant) {
  const ir::Nest& nest = *variant.nest;
  ir::ProgramBuilder builder("point", 1);
  const ir::Expr product = builder.argument("product", DType::f32);
  ir::Exprs inputs;
  for (std::size_t i = 0; i < nest.inputs.size(); ++i) {
    inputs.push_back(variant.operands[i].kind == Kind::product
                         ? product
                         : builder.argument(fmt::format("in{}", i), compute_type(nest.inputs[i].dtype)));
  }
  MatrixNest described{&nest, {}, {}};
  ir::Exprs scalars;
  for (const DType type : nest.arguments) {
    described.arguments.push_back(ParameterList::Number{scalars.size()});
    scalars.push_back(builder.argument(fmt::format("scalar{}", scalars.size()), type));
  }
  MatrixPoint point(builder, scalars, described, {0, 0});
  point.set_first_inputs(inputs);
  const auto give = [&](const std::string& name, const ir::Expr& value) {
    builder.store(builder.buffer({name, value.type(), ir::DeviceProgram::Buffer::Kind::output}), 0, {value});
  };
  if (variant.stores_product) give("stored", product);
  for (std::size_t i = 0; i < nest.outputs.size(); ++i) {
    const ir::Nest::Output& output = nest.outputs[i];
    give(fmt::format("out{}", i),
         point.value(output.per_row ? nest.body[output.value].operands[0] : output.value)[0]);
  }
  return builder.finish();
}

/// The class of kernels/epilogue.cuh that stands for one of the nest's operands.
std::string class_of(const ProductVariant& variant, std::size_t operand) {
  const ir::Nest& nest = *variant.nest;
  const auto [kind, has_rows, has_columns] = variant.operands[operand];
  const std::string_view type = storage_type(nest.dtype_of(operand));
  switch (kind) {
    case Kind::product: return "Product";
    case Kind::index: return fmt::format("Index<{}>", has_columns);
    case Kind::input:
      return fmt::format("Input<{}, {}, {}, {}>", type, has_rows, has_columns,
                         slot_bytes_before(variant, operand));
    case Kind::output:
      return fmt::format("Store<{}, {}>", type, storage_type(compute_type(nest.dtype_of(operand))));
    case Kind::partial: break;
  }
  return fmt::format("{}Reduction<{}, Fn::{}>", variant.lines == Epilogue::Lines::rows ? "Row" : "Column",
                     type, ir::info(nest.body[nest.outputs[operand - nest.inputs.size()].value].fn).name);
}

}  // namespace

std::vector<ProductTiling> ProductTiling::all_for(const MatrixProduct& product, int sm) {
  constexpr std::int64_t largest_size = 1 << 30;
  if (sm < 80 || !is_half(product.dtype) ||
      std::max({product.rows, product.columns, product.depth}) > largest_size ||
      !suits_copies(product.a, product.rows, product.depth, sm) ||
      !suits_copies(product.b, product.columns, product.depth, sm))
    return {};
  if (sm != 90) return {{sm, 128}};
  if (product.columns <= 128) return {{sm, product.columns <= 64 ? 64 : 128}};
  // A short sum leaves the time to the epilogue, which has more warps beside a narrow tile.
  if (product.depth < 512) return {{sm, 128}, {sm, 256}};
  return {{sm, 256}, {sm, 128}};
}

std::string ProductTiling::name() const {
  return fmt::format("{}/{}x{}", is_for_hopper() ? "hopper" : "warps", rows, columns);
}

std::optional<ProductVariant> ProductVariant::of(const MatrixProduct& product, const Epilogue& epilogue,
                                                 const ProductTiling& tiling) {
  ProductVariant variant{.tiling = tiling,
                         .dtype = product.dtype,
                         .a_is_k_major = product.a.is_k_major,
                         .b_is_k_major = product.b.is_k_major,
                         .has_bias = product.bias != nullptr,
                         .stores_product = epilogue.stored_product() != nullptr,
                         .nest = epilogue.nest().shared_from_this(),
                         .lines = epilogue.lines(),
                         .width = choose_width(product, epilogue)};
  for (const Epilogue::Operand& operand : epilogue.operands())
    variant.operands.push_back({operand.kind, operand.row_stride != 0, operand.has_columns});
  return variant.warps_down() > 0 && choose_depths(variant) ? std::optional(std::move(variant))
                                                            : std::nullopt;
}

int ProductVariant::shared_bytes() const {
  // On Hopper the tile has memory of its own, and so do the barriers and the swizzle's alignment.
  const int beside = tiling.is_for_hopper() ? ProductTiling::rows * tiling.columns * 2 + 128 + 1024 : 0;
  return stages * (ProductTiling::rows + tiling.columns) * line_bytes + queue_bytes(*this) + beside;
}

std::string ProductVariant::source() const {
  std::vector<std::string> classes;
  if (stores_product) classes.emplace_back("Store<Element, float>");
  for (std::size_t i = nest->inputs.size(); i < operands.size(); ++i) classes.push_back(class_of(*this, i));
  classes.emplace_back("Product");
  for (std::size_t i = 0; i < nest->inputs.size(); ++i) {
    if (operands[i].kind != Kind::product) classes.push_back(class_of(*this, i));
  }
  for (const DType type : nest->arguments) classes.push_back(fmt::format("Scalar<{}>", storage_type(type)));
  for (std::size_t i = 0; i < classes.size(); ++i) classes[i] += fmt::format("{{p.operands[{}]}}", i);
  return fmt::format(R"(using Element = {};
constexpr bool a_is_k_major = {}, b_is_k_major = {}, has_bias = {};
constexpr int tile_columns = {}, stages = {}, epilogue_warps = {}, resident = {};
constexpr int width = {}, rows_ahead = {}, queue_bytes = {}, operand_count = {};
#define OPERANDS {}
{}{}{}{})",
                     storage_type(dtype), a_is_k_major, b_is_k_major, has_bias, tiling.columns, stages,
                     tiling.epilogue_warps(), tiling.sm == 80 ? 2 : 1, width, rows_ahead, queue_bytes(*this),
                     classes.size(), fmt::join(classes, ", "), function_source(point_function(*this)),
                     tensor_cores_source, epilogue_source,
                     tiling.is_for_hopper() ? product_hopper_source : product_warps_source);
}

std::size_t ProductVariant::hash() const {
  return hash_combine(std::bit_cast<std::uintptr_t>(nest.get()), tiling.columns);
}

}  // namespace kiln::detail::cuda
