#include "support/general_epilogue.hpp"

#include "codegen/nest_geometry.hpp"
#include "runtime/run/op.hpp"

namespace kiln::test {

using namespace detail;
using namespace detail::runtime;

void run_general_epilogue(Engine& engine, const MatrixProduct& product, Epilogue& epilogue) {
  const Shape shape{product.rows, product.columns};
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
  if (epilogue.stored_product() != nullptr)
    engine.copy(*tile, *array_at(epilogue.stored_product(), Layout::dense(shape)));

  epilogue.allocate_parts(1);
  const bool reduces_rows = epilogue.lines() == Epilogue::Lines::rows;
  NestLaunch launch;
  launch.nest = &epilogue.nest();
  launch.arguments = epilogue.arguments();
  set_space(launch, shape);
  for (const auto& [kind, data, row_stride, has_columns, start] : epilogue.operands()) {
    const Strides strides = kind != Epilogue::Operand::Kind::partial
                                ? Strides{row_stride, has_columns ? 1 : 0}
                            : reduces_rows ? Strides{1, 0}
                                           : Strides{0, 1};
    add_operand(launch, kind == Epilogue::Operand::Kind::product ? tile->data() : data,
                {shape, strides, start});
  }
  AxisSet reduced;
  if (epilogue.lines() != Epilogue::Lines::none) reduced.insert(reduces_rows ? 1 : 0);
  arrange(launch, reduced, {0, 1});
  engine.launcher().launch(launch);
  epilogue.finish();
}

}  // namespace kiln::test
