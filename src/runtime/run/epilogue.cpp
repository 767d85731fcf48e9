#include "runtime/run/epilogue.hpp"

#include <algorithm>
#include <utility>

#include "runtime/run/matrix_form.hpp"
#include "runtime/run/op.hpp"

namespace kiln::detail::runtime {
namespace {

using Lines = TileNest::Lines;

AxisOrder order_of(const ops::Op& product, int rank) {
  return std::holds_alternative<ops::Matmul>(product) ? row_major(rank) : channels_last(rank);
}

/// The array as a matrix [kept, summed].
std::optional<MatrixProduct::Factor> factor_of(const Array& array, const std::optional<Layout>& matrix) {
  if (!matrix) return std::nullopt;
  const bool is_k_major = matrix->strides[1] == 1;
  const int outer = is_k_major ? 0 : 1;
  if (matrix->strides[1 - outer] != 1 || matrix->strides[outer] < matrix->shape[1 - outer])
    return std::nullopt;
  return MatrixProduct::Factor{array.data(), is_k_major, matrix->strides[outer]};
}

/// Runs the nest on a product that has its memory, by `launch` if there is one.
Arrays run_nest_on(Engine& engine, const ops::Call& call, std::span<ArrayRef> inputs, ArrayRef product,
                   const LaunchNest& launch) {
  const FusedEpilogue& op = *epilogue_in(call.op);
  for (const ArrayRef& operand : inputs.last(op.operands))
    product->checks = engine.faults().merge(product->checks, operand->checks);
  ArrayRef seen = reshaped(engine, product, op.seen_shape);
  seen->checks = product->checks;
  if (!op.keeps_product) product = {};
  SplicedInputs own(inputs.first(inputs.size() - op.operands), op.places, seen);
  seen = {};
  Arrays results = run_fused(engine, {op.nest, std::get<Fused>(call.op).arguments},
                             std::span(call.results).first(call.results.size() - (op.keeps_product ? 1 : 0)),
                             own.arrays, launch);
  if (op.keeps_product) results.push_back(std::move(product));
  return results;
}

/// Whether the nest reads the product where it lies. A copy would be made before the product is.
bool reads_in_place(const FusedEpilogue& op, const Layout& product) {
  std::size_t input = 0;
  for (const FusedNests::Access& access : op.nest->members[0].inputs) {
    if (access.index || !op.is_place(input++)) continue;
    std::optional<Layout> layout = product.reshaped(op.seen_shape);
    for (const auto& [shape, view] : access.views) {
      if (!layout || layout->shape != shape || std::holds_alternative<ops::Slice>(view)) return false;
      layout = view_layout(view, *layout);
    }
    if (!layout) return false;
  }
  return true;
}

}  // namespace

std::optional<MatrixProduct> MatrixProduct::of(const FusedEpilogue& op, std::span<const ArrayRef> inputs) {
  inputs = inputs.last(op.operands);
  const auto& [shape, dtype] = op.product_spec;
  const Layout& first = inputs[0]->layout();
  const Layout& second = inputs[1]->layout();
  if (shape.numel() == 0 || first.shape.numel() == 0 || !is_matrix_product(op.product)) return std::nullopt;
  MatrixProduct product{dtype, shape.numel() / shape[1], shape[1], first.shape[1], {}, {}};
  std::optional<Factor> a;
  std::optional<Factor> b;
  if (std::holds_alternative<ops::Matmul>(op.product)) {
    if (shape.rank() != 2) return std::nullopt;
    a = factor_of(*inputs[0], first);
    b = factor_of(*inputs[1], second.permuted({1, 0}));
  } else {
    a = factor_of(*inputs[0],
                  first.permuted(channels_last(shape.rank())).reshaped({product.rows, product.depth}));
    const Layout weight = *second.reshaped({second.shape[0], second.shape[1]});
    b = factor_of(*inputs[1],
                  std::holds_alternative<ops::Conv>(op.product) ? weight : weight.permuted({1, 0}));
  }
  if (inputs.size() > 2) {
    const Layout addend = inputs[2]->layout().expanded(shape);
    if (addend.strides[0] != 0 || addend.strides[1] != 1) return std::nullopt;
    product.bias = inputs[2]->data();
  }
  const auto has_dtype = [&](const ArrayRef& input) { return input->dtype() == product.dtype; };
  if (!a || !b || product.rows < 2 || product.columns < 2 || !std::ranges::all_of(inputs, has_dtype))
    return std::nullopt;
  product.a = *a;
  product.b = *b;
  return product;
}

Epilogue::Epilogue(Engine& engine, NestLaunch whole, Lines reduced, std::byte* product, bool is_product_kept)
    : engine_(engine),
      whole_(std::move(whole)),
      stages_(ir::stages_around_first_sweep(*whole_.nest)),
      product_(product) {
  nest = stages_[0].nest.get();
  arguments = whole_.arguments;
  lines = reduced;
  using Kind = ir::Stage::Binding::Kind;
  const auto is_product = [&](const ir::Stage::Binding& binding) {
    return binding.kind == Kind::input && whole_.operands[binding.index].data == product;
  };
  const int row_axis = lines == Lines::columns ? 1 : 0;
  for (const ir::Stage::Binding& binding : stages_[0].operands) {
    if (binding.kind == Kind::partial) {
      operands.push_back({Operand::Kind::partial});
      continue;
    }
    const bool is_input = binding.kind == Kind::input;
    const NestLaunch::Operand& given =
        whole_.operands[binding.index + (is_input ? 0 : whole_.nest->inputs.size())];
    const Operand::Kind kind = !is_input               ? Operand::Kind::output
                               : is_product(binding)   ? Operand::Kind::product
                               : given.data == nullptr ? Operand::Kind::index
                                                       : Operand::Kind::input;
    operands.push_back(Operand::of(kind, given, row_axis));
  }
  const auto reads_product = [&](const ir::Stage& stage) {
    return std::ranges::any_of(stage.operands, is_product);
  };
  stores_product_ = is_product_kept || std::ranges::any_of(std::span(stages_).subspan(1), reads_product);
}

void Epilogue::allocate_parts(std::int64_t parts) {
  if (lines == Lines::none) return;
  RowSplit& split = split_.emplace(whole_, parts, engine_.pool());
  const NestLaunch first = split.bind(stages_[0], split.everything());
  for (std::size_t i = 0; i < operands.size(); ++i) operands[i].data = first.operands[i].data;
}

void Epilogue::finish() {
  engine_.launcher().count_launches();
  for (const ir::Stage& stage : std::span(stages_).subspan(1))
    engine_.launcher().launch(split_->arranged(stage, split_->everything()));
}

Arrays run_as_epilogue(Engine& engine, const ops::Call& call, std::span<ArrayRef> inputs,
                       const MatrixProduct& product, const Prologue* prologue, const LaunchProduct& launch) {
  const FusedEpilogue& op = *epilogue_in(call.op);
  const ir::Nest& nest = *op.nest->members[0].nest;
  const AxisOrder order = order_of(op.product, op.product_spec.shape.rank());
  if (!reads_in_place(op, Layout::dense(op.product_spec.shape, order)) ||
      (nest.reduces && nest.sweeps[0].reductions.empty()))
    return {};

  ArrayRef memory = engine.allocate(op.product_spec, order);
  std::byte* const address = memory->data();
  bool has_run = false;
  Arrays results = run_nest_on(
      engine, call, inputs, std::move(memory), [&](const NestLaunch& whole, const Arrays& /*results*/) {
        const auto is_product = [&](const NestLaunch::Operand& operand) { return operand.data == address; };
        const std::span read = std::span(whole.operands).first(nest.inputs.size());
        const NestLaunch::Operand& positions = *std::ranges::find_if(read, is_product);
        const auto is_read_otherwise = [&](const NestLaunch::Operand& operand) {
          return is_product(operand) &&
                 !std::equal(operand.strides.begin(), operand.strides.begin() + whole.rank,
                             positions.strides.begin());
        };
        const MatrixForm form(whole, positions, product.rows, product.columns);
        const std::optional<Lines> lines = form.lines();
        std::optional<NestLaunch> matrix = lines ? form.restated(*lines) : std::nullopt;
        if (!matrix || std::ranges::any_of(read, is_read_otherwise)) return;
        Epilogue epilogue(engine, *std::move(matrix), *lines, address, op.keeps_product);
        has_run = launch({product, prologue, epilogue});
        if (has_run) epilogue.finish();
      });
  if (!has_run) results.clear();
  return results;
}

Arrays run_product_then_nest(Engine& engine, const ops::Call& call, std::span<ArrayRef> inputs) {
  const FusedEpilogue& op = *epilogue_in(call.op);
  Arrays operands;
  for (const ArrayRef& operand : inputs.last(op.operands)) operands.push_back(operand);
  ArrayRef product = std::move(run_op(engine, {op.product, {op.product_spec}}, operands)[0]);
  return run_nest_on(engine, call, inputs, std::move(product), {});
}

}  // namespace kiln::detail::runtime
