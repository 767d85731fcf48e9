#include "ops/fused_nests.hpp"

#include <tuple>

namespace kiln::detail {

bool operator==(const FusedEpilogue& a, const FusedEpilogue& b) {
  return a.product == b.product && a.product_spec == b.product_spec && a.operands == b.operands &&
         a.keeps_product == b.keeps_product && *a.nest == *b.nest && std::ranges::equal(a.places, b.places) &&
         a.seen_shape == b.seen_shape;
}

bool operator==(const FusedPrologue& a, const FusedPrologue& b) {
  const auto fields = [](const FusedPrologue& x) {
    return std::tie(*x.nest, x.nest_inputs, x.nest_results, x.factor, x.factor_shape, x.keeps_factor,
                    x.product, x.place);
  };
  return fields(a) == fields(b);
}

bool operator==(const FusedNests& a, const FusedNests& b) {
  return a.members == b.members && a.products == b.products && a.epilogue == b.epilogue &&
         (a.prologue && b.prologue ? *a.prologue == *b.prologue : a.prologue == b.prologue);
}

ops::Call product_of(const ops::Call& call) {
  const FusedPrologue* const prologue = prologue_in(call.op);
  const ops::Op& op = prologue != nullptr ? prologue->product : call.op;
  const FusedEpilogue* const epilogue = epilogue_in(op);
  return epilogue != nullptr ? ops::Call{epilogue->product, {epilogue->product_spec}}
                             : ops::Call{op, {call.results[0]}};
}

bool is_matrix_product(const ops::Op& op) {
  if (const auto* const matmul = std::get_if<ops::Matmul>(&op)) return *matmul == ops::Matmul{};
  const auto* const gradient = std::get_if<ops::ConvDataGrad>(&op);
  const ops::Conv* const conv = gradient != nullptr ? &gradient->conv : std::get_if<ops::Conv>(&op);
  return conv != nullptr && conv->groups == 1 &&
         std::ranges::all_of(conv->window.axes, [](const ops::WindowAxis& axis) {
           return axis.size == 1 && axis.stride == 1 && axis.padding == 0 && axis.input == axis.output;
         });
}

}  // namespace kiln::detail
