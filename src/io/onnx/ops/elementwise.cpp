#include "io/onnx/ops/common.hpp"

namespace kiln::detail::onnx {
namespace {

/// Returns the shape that the inputs broadcast to, and makes room for the result.
Shape joint_shape(const Call& call) {
  Shape shape = call.shape(0);
  for (int i = 1; i < call.size(); ++i) {
    const std::optional<Shape> joint = try_broadcast(shape, call.shape(i));
    if (!joint) fail("cannot broadcast {} with {}", shape, call.shape(i));
    shape = *joint;
  }
  call.make_room(shape);
  return shape;
}

template <Fn Function>
Results unary(Call& call) {
  return Value::broadcast(map(Function, call.compact(0)), call.shape(0));
}

/// For the functions that `Autocast` computes in f32.
template <Fn Function>
Results precise(Call& call) {
  return map(Function, cast_up(call[0]));
}

Value combine(const Call& call, Fn fn) {
  const Shape shape = joint_shape(call);
  return Value::broadcast(map(fn, call.operand(0), call.operand(1)), shape);
}

template <Fn Function>
Results binary(Call& call) {
  return combine(call, Function);
}

template <Fn Function>
Results variadic(Call& call) {
  if (call.size() == 1) return call.value(0);
  if (call.size() == 2) return combine(call, Function);
  const Shape shape = joint_shape(call);
  AnyTensor result = call.compact(0);
  for (int i = 1; i < call.size(); ++i) result = map(Function, std::move(result), call.compact(i));
  return Value::broadcast(std::move(result), shape);
}

Results mean(Call& call) { return variadic<Fn::add>(call).values[0].on(call.executor()) / call.size(); }

Results divide(Call& call) { return combine(call, is_floating(call.dtype(0)) ? Fn::div : Fn::trunc_divide); }

Results modulo(Call& call) { return combine(call, call.flag("fmod") ? Fn::fmod : Fn::remainder); }

Results bit_shift(Call& call) {
  return combine(call,
                 call.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? Fn::shift_left : Fn::shift_right);
}

/// The result has the base's dtype, whatever the exponent's.
Results power(Call& call) {
  const Shape shape = joint_shape(call);
  AnyTensor base = cast_up(call.compact(0));
  const DType dtype = base.dtype();
  return Value::broadcast(cast(pow(std::move(base), call.operand(1)), dtype), shape);
}

Results choose(Call& call) {
  const Shape shape = joint_shape(call);
  Operand a = call.operand(1);
  Operand b = call.operand(2);
  if (a.scalar && b.scalar) a = call[1];
  return Value::broadcast(where(call.compact(0), std::move(a), std::move(b)), shape);
}

Results clip(Call& call) {
  const auto bound = [&](std::string_view name, int index) -> std::optional<Operand> {
    if (call.has(name)) return call.real(name, 0);
    if (!call.has(index)) return std::nullopt;
    return call.value(index).is_on_host() ? Operand(call.value(index).scalar()) : Operand(call[index]);
  };
  std::optional<Operand> least = bound("min", 1);
  std::optional<Operand> most = bound("max", 2);
  if (!least && !most) return call.value(0);
  return clamp(call[0], std::move(least), std::move(most));
}

Results is_infinite(Call& call) {
  const AnyTensor x = call[0];
  const bool is_positive = call.flag("detect_positive", true);
  if (is_positive != call.flag("detect_negative", true)) return equal(x, is_positive ? infinity : -infinity);
  return is_positive ? isinf(x) : full(x.executor(), {x.shape(), DType::boolean}, false);
}

Results convert(const Call& call, DType dtype) {
  if (call.dtype(0) == dtype) return call.value(0);
  return Value::broadcast(cast(call.compact(0), dtype), call.shape(0));
}

/// No kernel reinterprets bits, so they pass through the host.
Results bit_cast(Call& call) {
  const HostData data = download(call[0]);
  const DType dtype = call.dtype("to");
  if (size_of(dtype) != size_of(data.spec.dtype)) fail("{} and {} differ in width", data.spec.dtype, dtype);
  const DType stored = dtype == DType::boolean ? DType::u8 : dtype;
  return upload(call.executor(), {data.spec.shape, dtype}, stored, data.bytes);
}

constexpr Operator table[] = {
    {"Abs", unary<Fn::abs>},
    {"Acosh", unary<Fn::acosh>},
    {"Asinh", unary<Fn::asinh>},
    {"Atan", unary<Fn::atan>},
    {"Atanh", unary<Fn::atanh>},
    {"Ceil", unary<Fn::ceil>},
    {"Cos", unary<Fn::cos>},
    {"Erf", unary<Fn::erf>},
    {"Floor", unary<Fn::floor>},
    {"IsNaN", unary<Fn::isnan>},
    {"Neg", unary<Fn::neg>},
    {"Not", unary<Fn::logical_not>},
    {"Round", unary<Fn::round>},
    {"Sign", unary<Fn::sign>},
    {"Sin", unary<Fn::sin>},
    {"Sqrt", unary<Fn::sqrt>},
    {"Tanh", unary<Fn::tanh>},
    {"Acos", precise<Fn::acos>},
    {"Asin", precise<Fn::asin>},
    {"Cosh", precise<Fn::cosh>},
    {"Exp", precise<Fn::exp>},
    {"Expm1", precise<Fn::expm1>},
    {"Log", precise<Fn::log>},
    {"Log1p", precise<Fn::log1p>},
    {"Sinh", precise<Fn::sinh>},
    {"Tan", precise<Fn::tan>},
    {"Add", binary<Fn::add>},
    {"Sub", binary<Fn::sub>},
    {"Mul", binary<Fn::mul>},
    {"Equal", binary<Fn::eq>},
    {"Less", binary<Fn::lt>},
    {"LessOrEqual", binary<Fn::le>},
    {"Greater", binary<Fn::gt>},
    {"GreaterOrEqual", binary<Fn::ge>},
    {"And", binary<Fn::bitwise_and>},
    {"Or", binary<Fn::bitwise_or>},
    {"Xor", binary<Fn::bitwise_xor>},
    {"BitwiseAnd", binary<Fn::bitwise_and>},
    {"BitwiseOr", binary<Fn::bitwise_or>},
    {"BitwiseXor", binary<Fn::bitwise_xor>},
    {"Max", variadic<Fn::maximum>},
    {"Min", variadic<Fn::minimum>},
    {"Sum", variadic<Fn::add>},
    {"Mean", mean},
    {"Div", divide},
    {"Mod", modulo},
    {"BitShift", bit_shift},
    {"Pow", power, pure, at(1)},
    {"Where", choose},
    {"Clip", clip, pure, at(1, 2)},
    {"IsInf", is_infinite},
    {"BitwiseNot", [](Call& call) -> Results { return bitwise_not(call[0]); }},
    {"Reciprocal", [](Call& call) -> Results { return 1.0 / cast_up(call[0]); }},
    {"Cast", [](Call& call) { return convert(call, call.dtype("to")); }},
    {"CastLike", [](Call& call) { return convert(call, call.dtype(1)); }},
    {"BitCast", bit_cast},
};

}  // namespace

std::span<const Operator> elementwise_ops() { return table; }

}  // namespace kiln::detail::onnx
