#include "cuda/matmul/tile_nest.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "codegen/matrix_nest.hpp"
#include "cuda/compile/dialect.hpp"
#include "cuda/kernels/sources.hpp"

namespace kiln::detail::cuda {
namespace {

using runtime::TileNest;
using Kind = TileNest::Operand::Kind;

int bytes_of(const ir::Nest& nest, std::size_t operand) {
  return static_cast<int>(size_of(nest.dtype_of(operand)));
}

/// A thread keeps each column's own inputs and sums in registers, so many of those call for a narrower
/// vector.
int choose_width(const TileNest& nest, std::int64_t columns) {
  const auto held = std::ranges::count_if(nest.operands, [&](const TileNest::Operand& operand) {
    return operand.kind == Kind::partial ? nest.lines == TileNest::Lines::columns
                                         : operand.has_columns && operand.row_stride == 0;
  });
  return std::min(nest.widest_vector(columns), held > 6 ? 4 : 8);
}

NestVariant variant_of(const TileNest& nest, std::int64_t columns, int tile_columns, int warps) {
  NestVariant variant{nest.nest->shared_from_this(), nest.lines, {}, tile_columns, warps,
                      choose_width(nest, columns)};
  for (const TileNest::Operand& operand : nest.operands)
    variant.operands.push_back({operand.kind, operand.row_stride != 0, operand.has_columns});
  return variant;
}

bool stores_product(const NestVariant& variant) { return variant.stores_tile && !variant.factor; }

/// The shared memory that all threads' loads of an operand take for one row each.
int slot_bytes(const NestVariant& variant, std::size_t operand) {
  const auto [kind, has_rows, has_columns] = variant.operands[operand];
  if (kind != Kind::input || !has_rows) return 0;
  return 32 * variant.warps * (has_columns ? variant.width : 1) * bytes_of(*variant.nest, operand);
}

int slot_bytes_before(const NestVariant& variant, std::size_t end) {
  int bytes = 0;
  for (std::size_t operand = 0; operand < end; ++operand) bytes += slot_bytes(variant, operand);
  return bytes;
}

/// The nest's body as a function of one element, which gives the terms of its reductions in their place.
ir::DeviceProgram point_function(const NestVariant& variant) {
  const ir::Nest& nest = *variant.nest;
  ir::ProgramBuilder builder("point", 1);
  const ir::Expr product = variant.factor ? ir::Expr() : builder.argument("product", DType::f32);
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
  if (stores_product(variant)) give("stored", product);
  for (std::size_t i = 0; i < nest.outputs.size(); ++i) {
    const ir::Nest::Output& output = nest.outputs[i];
    give(fmt::format("out{}", i),
         point.value(output.per_row ? nest.body[output.value].operands[0] : output.value)[0]);
  }
  return builder.finish();
}

/// The class of kernels/tile_nest.cuh that stands for one of the nest's operands.
std::string class_of(const NestVariant& variant, std::size_t operand) {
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
      if (operand == variant.factor) return fmt::format("FactorStore<{}>", variant.stores_tile);
      return fmt::format("Store<{}, {}>", type, storage_type(compute_type(nest.dtype_of(operand))));
    case Kind::partial: break;
  }
  return fmt::format("{}Reduction<{}, Fn::{}>", variant.lines == TileNest::Lines::rows ? "Row" : "Column",
                     type, ir::info(nest.body[nest.outputs[operand - nest.inputs.size()].value].fn).name);
}

std::vector<std::string> parameter_classes(const NestVariant& variant) {
  const ir::Nest& nest = *variant.nest;
  std::vector<std::string> classes;
  if (stores_product(variant)) classes.emplace_back("Store<Element, float>");
  for (std::size_t i = nest.inputs.size(); i < variant.operands.size(); ++i)
    classes.push_back(class_of(variant, i));
  if (!variant.factor) classes.emplace_back("Product");
  for (std::size_t i = 0; i < nest.inputs.size(); ++i) {
    if (variant.operands[i].kind != Kind::product) classes.push_back(class_of(variant, i));
  }
  for (const DType type : nest.arguments) classes.push_back(fmt::format("Scalar<{}>", storage_type(type)));
  return classes;
}

}  // namespace

NestVariant NestVariant::of(const runtime::Epilogue& epilogue, std::int64_t columns, int tile_columns,
                            int warps) {
  NestVariant variant = variant_of(epilogue, columns, tile_columns, warps);
  variant.stores_tile = epilogue.stores_product();
  return variant;
}

NestVariant NestVariant::of(const runtime::Prologue& prologue, std::int64_t depth, int warps) {
  constexpr int step_columns = 64;
  NestVariant variant = variant_of(prologue, depth, step_columns, warps);
  variant.factor = prologue.factor;
  variant.stores_tile = prologue.keeps_factor;
  return variant;
}

int NestVariant::queue_bytes() const { return rows_ahead * slot_bytes_before(*this, operands.size()); }

std::size_t NestVariant::parameter_count() const { return parameter_classes(*this).size(); }

std::string NestVariant::source(std::string_view name, std::size_t first) const {
  std::vector<std::string> classes = parameter_classes(*this);
  for (std::string& parameter : classes) parameter += fmt::format("{{p.operands[{}]}}", first++);
  return fmt::format(R"(namespace {} {{
constexpr int warps = {}, tile_columns = {}, width = {}, rows_ahead = {}, queue_bytes = {};
#define OPERANDS {}
{}{}}}
)",
                     name, warps, tile_columns, width, rows_ahead, queue_bytes(), fmt::join(classes, ", "),
                     function_source(point_function(*this)), tile_nest_source);
}

}  // namespace kiln::detail::cuda
