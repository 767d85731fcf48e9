#include "runtime/run/prologue.hpp"

#include <array>
#include <memory>
#include <utility>

#include "runtime/run/epilogue.hpp"
#include "runtime/run/matrix_form.hpp"
#include "runtime/run/op.hpp"

namespace kiln::detail::runtime {
namespace {

/// The op's product, with its epilogue if it has one.
ops::Call inner_call(const ops::Call& call) {
  const FusedPrologue& op = *prologue_in(call.op);
  ops::Call inner{op.product, {}};
  for (const TensorSpec& spec : std::span(call.results).first(call.results.size() - op.nest_results))
    inner.results.push_back(spec);
  return inner;
}

/// A kernel stores its results through its epilogue, so a plain product gets one that copies.
ops::Call with_epilogue(ops::Call product, std::size_t operands) {
  if (epilogue_in(product.op) != nullptr) return product;
  const TensorSpec& spec = product.results[0];
  const BoundNest copy = lower_to_nest({ops::Map{ops::Fn::copy, spec.dtype}, {spec}}, std::array{&spec});
  const auto nest = std::make_shared<FusedNests>();
  nest->members.push_back({copy.nest->shared_from_this(), spec.shape, {}, {{}}, {{}}});
  const auto body = std::make_shared<FusedNests>();
  body->epilogue = FusedEpilogue{product.op, spec, operands, false, nest, {0}, spec.shape};
  return {Fused{body, {}}, {spec}};
}

Arrays run_own_nest(Engine& engine, const ops::Call& call, std::span<ArrayRef> inputs,
                    const LaunchNest& launch) {
  const FusedPrologue& op = *prologue_in(call.op);
  return run_fused(engine, {op.nest, std::get<Fused>(call.op).arguments},
                   std::span(call.results).last(op.nest_results), inputs.last(op.nest_inputs), launch);
}

/// Empty unless the factor is dense, and every operand a matrix or a vector beside it.
std::optional<Prologue> prologue_of(const FusedPrologue& op, const NestLaunch& whole,
                                    const MatrixProduct& product) {
  if (!product.a.is_k_major || product.a.stride != product.depth) return std::nullopt;
  const std::size_t inputs = whole.nest->inputs.size();
  const MatrixForm form(whole, whole.operands[inputs + op.factor], product.rows, product.depth);
  const std::optional<NestLaunch> matrix = form.lines() ? form.restated(TileNest::Lines::none) : std::nullopt;
  if (!matrix) return std::nullopt;
  Prologue prologue{
      {whole.nest, whole.arguments, TileNest::Lines::none, {}}, inputs + op.factor, op.keeps_factor};
  for (const NestLaunch::Operand& operand : matrix->operands) {
    using enum TileNest::Operand::Kind;
    const auto kind = prologue.operands.size() >= inputs ? output : operand.data == nullptr ? index : input;
    prologue.operands.push_back(TileNest::Operand::of(kind, operand, 0));
  }
  return prologue;
}

Arrays joined(Arrays first, Arrays second) {
  for (ArrayRef& array : second) first.push_back(std::move(array));
  return first;
}

}  // namespace

Arrays run_as_prologue(Engine& engine, const ops::Call& call, std::span<ArrayRef> inputs,
                       const LaunchProduct& launch) {
  const FusedPrologue& op = *prologue_in(call.op);
  Arrays results;
  Arrays own = run_own_nest(engine, call, inputs, [&](const NestLaunch& whole, const Arrays& outputs) {
    const Array& made = *outputs[op.factor];
    const std::optional<Layout> layout = made.layout().reshaped(op.factor_shape);
    if (!layout) return;
    const ArrayRef factor = view_of(made, *layout);
    factor->checks = made.checks;
    SplicedInputs given(inputs.first(inputs.size() - op.nest_inputs), {&op.place, 1}, factor);
    const ops::Call inner = with_epilogue(inner_call(call), given.arrays.size());
    const std::optional<MatrixProduct> product = MatrixProduct::of(*epilogue_in(inner.op), given.arrays);
    if (const std::optional<Prologue> prologue = product ? prologue_of(op, whole, *product) : std::nullopt)
      results = run_as_epilogue(engine, inner, given.arrays, *product, &*prologue, launch);
  });
  return results.empty() ? Arrays() : joined(std::move(results), std::move(own));
}

Arrays run_nest_then_product(Engine& engine, const ops::Call& call, std::span<ArrayRef> inputs) {
  const FusedPrologue& op = *prologue_in(call.op);
  // If there is no room for the product, that must show before the nest overwrites its inputs.
  Ref<Allocation> room = engine.allocate(product_of(call).results[0].bytes());
  Arrays own = run_own_nest(engine, call, inputs, {});
  room = {};
  std::ranges::fill(inputs.last(op.nest_inputs), ArrayRef());
  const ArrayRef factor = reshaped(engine, own[op.factor], op.factor_shape);
  factor->checks = own[op.factor]->checks;
  SplicedInputs given(inputs.first(inputs.size() - op.nest_inputs), {&op.place, 1}, factor);
  CheckRange checks;
  for (const ArrayRef& input : given.arrays) checks = engine.faults().merge(checks, input->checks);
  Arrays results = run_op(engine, inner_call(call), given.arrays);
  if (epilogue_in(op.product) == nullptr) results[0]->checks = checks;
  return joined(std::move(results), std::move(own));
}

}  // namespace kiln::detail::runtime
