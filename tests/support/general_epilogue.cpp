#include "support/general_epilogue.hpp"

#include "codegen/nest_geometry.hpp"
#include "runtime/run/op.hpp"

namespace kiln::test {

using namespace detail;
using namespace detail::runtime;

namespace {

/// `product` takes the place of the operands of that kind.
void launch_on_matrix(Engine& engine, const TileNest& nest, const Shape& shape, std::byte* product) {
  const bool reduces_rows = nest.lines == TileNest::Lines::rows;
  NestLaunch launch;
  launch.nest = nest.nest;
  launch.arguments = nest.arguments;
  set_space(launch, shape);
  for (const auto& [kind, data, row_stride, has_columns, start] : nest.operands) {
    const Strides strides = kind != TileNest::Operand::Kind::partial
                                ? Strides{row_stride, has_columns ? 1 : 0}
                            : reduces_rows ? Strides{1, 0}
                                           : Strides{0, 1};
    add_operand(launch, kind == TileNest::Operand::Kind::product ? product : data, {shape, strides, start});
  }
  AxisSet reduced;
  if (nest.lines != TileNest::Lines::none) reduced.insert(reduces_rows ? 1 : 0);
  arrange(launch, reduced, {0, 1});
  engine.launcher().launch(launch);
}

}  // namespace

void run_general_product(Engine& engine, const OpenProduct& open) {
  const MatrixProduct& product = open.product;
  Epilogue& epilogue = open.epilogue;
  const Shape shape{product.rows, product.columns};
  if (open.prologue != nullptr)
    launch_on_matrix(engine, *open.prologue, {product.rows, product.depth}, nullptr);
  const auto array_at = [&](std::byte* data, const Layout& layout) {
    return ArrayRef::make(Ref<Allocation>::make(data), layout, product.dtype);
  };
  const auto layout_of = [&](const MatrixProduct::Factor& factor, std::int64_t kept) {
    return Layout{{kept, product.depth},
                  factor.is_k_major ? Strides{factor.stride, 1} : Strides{1, factor.stride}};
  };
  Arrays operands{array_at(product.a.data, layout_of(product.a, product.rows)),
                  array_at(product.b.data, layout_of(product.b, product.columns).permuted({1, 0}))};
  if (product.bias != nullptr) operands.push_back(array_at(product.bias, Layout::dense(product.columns)));
  const ArrayRef tile = run_op(engine, {ops::Matmul{}, {{shape, product.dtype}}}, operands)[0];
  // A factor that need not be kept is spoiled, so that a later reader shows.
  if (open.prologue != nullptr && !open.prologue->keeps_factor) {
    const Shape factor{product.rows, product.depth};
    const Layout first_element = Layout::dense({}).expanded(factor);
    engine.copy(*view_of(*tile, first_element), *array_at(product.a.data, Layout::dense(factor)));
  }
  if (epilogue.stores_product())
    engine.copy(*tile, *array_at(epilogue.product_memory(), Layout::dense(shape)));
  epilogue.allocate_parts(1);
  launch_on_matrix(engine, epilogue, shape, tile->data());
}

}  // namespace kiln::test
