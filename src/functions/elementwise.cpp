#include "kiln/ops/elementwise.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "functions/promotion.hpp"
#include "ir/typing.hpp"
#include "ops/complex.hpp"

namespace kiln::detail {
namespace {

/// The dtype in which `fn` is computed.
DType operation_dtype(Fn fn, Operands operands) {
  const DType dtype = promote(fn, operands);
  if (is_floating(dtype) || is_complex(dtype)) return dtype;
  if (!ir::info(fn).takes_integers()) return DType::f32;
  // A comparison with a number must see that number, not its low bits.
  const auto is_wide = [](const Operand* operand) {
    return operand->scalar && !std::in_range<std::int32_t>(operand->scalar->integer());
  };
  return ir::info(fn).is_predicate() && std::ranges::any_of(operands, is_wide) ? DType::i64 : dtype;
}

/// Whether a half tensor is scaled by a rank-0 tensor of another dtype. Like a number, such a factor must not
/// be rounded to the half type first: a count or a loss scale above 65504 would become infinite.
bool scales_half(Fn fn, DType dtype, Operands operands) {
  if (!is_half(dtype) || (fn != Fn::mul && fn != Fn::div)) return false;
  return std::ranges::any_of(operands, [&](const Operand* operand) {
    return !operand->scalar && operand->tensor.rank() == 0 && operand->tensor.dtype() != dtype;
  });
}

AnyTensor map_in(DType dtype, Fn fn, Operands operands) {
  ops::Call call;
  auto& op = std::get<ops::Map>(call.op);
  op.fn = fn;
  op.dtype = dtype;
  std::array<AnyTensor, 3> inputs;
  std::size_t count = 0;

  std::size_t position = 0;
  for (Operand* operand : operands) {
    if (operand->scalar) op.scalars[position] = operand->scalar;
    if (!operand->scalar) inputs[count++] = std::move(operand->tensor);
    ++position;
  }
  Executor& executor = inputs[0].executor();
  return run(executor, call, std::span(inputs).first(count));
}

/// The usual case, in which there is nothing to promote: numbers, and tensors of one floating dtype.
std::optional<DType> shared_floating_dtype(Operands operands) {
  std::optional<DType> shared;
  for (const Operand* operand : operands) {
    if (operand->scalar) continue;
    const DType dtype = operand->tensor.dtype();
    if (!is_floating(dtype) || shared.value_or(dtype) != dtype) return std::nullopt;
    shared = dtype;
  }
  return shared;
}

[[gnu::flatten]] AnyTensor map_operands(Fn fn, Operands operands) {
  if (const std::optional<DType> shared = shared_floating_dtype(operands))
    return map_in(*shared, fn, operands);
  const DType dtype = operation_dtype(fn, operands);
  // These functions return a scalar operand unchanged, so one that does not fit is an error, not wrapped.
  if (fn == Fn::maximum || fn == Fn::minimum || fn == Fn::clamp || fn == Fn::hardtanh || fn == Fn::where) {
    for (const Operand* operand : operands) {
      if (operand->scalar && !fits(*operand->scalar, dtype))
        fail("{}: {} does not fit in {}", ir::info(fn).name, operand->scalar->integer(), dtype);
    }
  }
  if (scales_half(fn, dtype, operands)) return cast(map_in(DType::f32, fn, operands), dtype);
  return map_in(dtype, fn, operands);
}

}  // namespace

AnyTensor map(Fn fn, Operand a) { return map_operands(fn, {&a}); }

AnyTensor map(Fn fn, Operand a, Operand b) { return map_operands(fn, {&a, &b}); }

AnyTensor map(Fn fn, Operand a, Operand b, Operand c) { return map_operands(fn, {&a, &b, &c}); }

AnyTensor where(AnyTensor condition, Operand a, Operand b) {
  if (condition.dtype() != DType::boolean)
    fail("where: expected a bool condition, got {}", condition.dtype());
  Operand first(std::move(condition));
  return map_operands(Fn::where, {&first, &a, &b});
}

AnyTensor cast(AnyTensor x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (is_complex(dtype)) return to_complex(x, dtype);
  return run(ops::Map{Fn::copy, dtype}, std::move(x));
}

void map_assign(Fn fn, AnyTensor& x, Operand other) {
  x.note_reassignment();
  Operand target(x);
  const DType dtype = x.dtype();
  const std::string_view name = ir::info(fn).name;
  if (const DType result = operation_dtype(fn, {&target, &other});
      traits_of(result).kind > traits_of(dtype).kind) {
    fail("{}: a {} result cannot be assigned to a {} tensor", name, result, dtype);
  }
  if (!other.scalar && !broadcasts_to(other.tensor.shape(), x.shape())) {
    fail("{}: {} does not broadcast to the assigned tensor's shape {}", name, other.tensor.shape(),
         x.shape());
  }
  // `x` keeps its value until the op has succeeded. Under fusion that costs nothing: the old value is dead by
  // the time the queue runs, so the result still takes its memory.
  x = cast(map_operands(fn, {&target, &other}), dtype);
}

}  // namespace kiln::detail
