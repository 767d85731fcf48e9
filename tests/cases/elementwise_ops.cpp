// Element-wise functions and activations.
#include "cases/table.hpp"

namespace kiln::cases {
namespace {

using A = Arguments;
using T = Tensor<>;

Op unary(T (*function)(T)) {
  return [function](A& a) { return function(a.input()); };
}

/// `call` of "input" and "other", either of which may be a number.
template <class Call>
T with_operands(A& a, const Call& call) {
  if (a.is<Scalar>("input")) return call(a.get<Scalar>("input"), a.tensor("other"));
  return a.with_operand("other", [&](auto other) { return call(a.input(), other); });
}

// A macro, because a function template cannot be passed on.
#define KILN_BINARY(name) \
  {#name, [](A& a) { return with_operands(a, [](auto x, auto y) { return name(x, y); }); }}

T divide(A& a) {
  if (!a.has("rounding_mode")) return with_operands(a, [](auto x, auto y) { return div(x, y); });
  const auto mode = a.choice<RoundingMode>("rounding_mode",
                                           {{"trunc", RoundingMode::trunc}, {"floor", RoundingMode::floor}});
  return with_operands(a, [&](auto x, auto y) { return div(x, y, mode); });
}

detail::Bound<Default> bound(A& a, std::string_view name) {
  if (!a.has(name)) return {};
  if (a.is<Scalar>(name)) return a.get<Scalar>(name);
  return a.tensor(name);
}

const Family elementwise_ops{
    {"abs", unary(abs)},
    {"acos", unary(acos)},
    {"acosh", unary(acosh)},
    {"asin", unary(asin)},
    {"asinh", unary(asinh)},
    {"atan", unary(atan)},
    {"atanh", unary(atanh)},
    {"bitwise_not", unary(bitwise_not)},
    {"ceil", unary(ceil)},
    {"cos", unary(cos)},
    {"cosh", unary(cosh)},
    {"erf", unary(erf)},
    {"erfc", unary(erfc)},
    {"exp", unary(exp)},
    {"exp2", unary(exp2)},
    {"expm1", unary(expm1)},
    {"floor", unary(floor)},
    {"isfinite", unary(isfinite)},
    {"isinf", unary(isinf)},
    {"isnan", unary(isnan)},
    {"log", unary(log)},
    {"log10", unary(log10)},
    {"log1p", unary(log1p)},
    {"log2", unary(log2)},
    {"logical_not", unary(logical_not)},
    {"neg", unary(neg)},
    {"reciprocal", unary(reciprocal)},
    {"rsqrt", unary(rsqrt)},
    {"sign", unary(sign)},
    {"sin", unary(sin)},
    {"sinh", unary(sinh)},
    {"sqrt", unary(sqrt)},
    {"square", unary(square)},
    {"tan", unary(tan)},
    {"tanh", unary(tanh)},
    {"trunc", unary(trunc)},
    KILN_BINARY(atan2),
    KILN_BINARY(bitwise_and),
    KILN_BINARY(bitwise_left_shift),
    KILN_BINARY(bitwise_or),
    KILN_BINARY(bitwise_right_shift),
    KILN_BINARY(bitwise_xor),
    KILN_BINARY(eq),
    KILN_BINARY(floor_divide),
    KILN_BINARY(fmod),
    KILN_BINARY(ge),
    KILN_BINARY(gt),
    KILN_BINARY(le),
    KILN_BINARY(logaddexp),
    KILN_BINARY(logical_and),
    KILN_BINARY(logical_or),
    KILN_BINARY(logical_xor),
    KILN_BINARY(lt),
    KILN_BINARY(maximum),
    KILN_BINARY(minimum),
    KILN_BINARY(mul),
    KILN_BINARY(ne),
    KILN_BINARY(pow),
    KILN_BINARY(remainder),
    {"add",
     [](A& a) {
       return with_operands(a, [&](auto x, auto y) { return add(x, y, a.get<Scalar>("alpha", 1)); });
     }},
    {"sub",
     [](A& a) {
       return with_operands(a, [&](auto x, auto y) { return sub(x, y, a.get<Scalar>("alpha", 1)); });
     }},
    {"div", divide},
    {"round", [](A& a) { return round(a.input(), static_cast<int>(a.integer("decimals", 0))); }},
    {"clamp", [](A& a) { return clamp(a.input(), bound(a, "min"), bound(a, "max")); }},
    {"lerp",
     [](A& a) {
       return a.with_operand("weight", [&](auto weight) { return lerp(a.input(), a.tensor("end"), weight); });
     }},
    {"masked_fill",
     [](A& a) {
       return a.with_operand("value",
                             [&](auto value) { return masked_fill(a.input(), a.tensor("mask"), value); });
     }},
    {"where",
     [](A& a) {
       return with_operands(a, [&](auto x, auto y) { return where(a.tensor("condition"), x, y); });
     }},
};

const Family activations{
    {"hardsigmoid", unary(hardsigmoid)},
    {"hardswish", unary(hardswish)},
    {"logsigmoid", unary(logsigmoid)},
    {"mish", unary(mish)},
    {"relu", unary(relu)},
    {"relu6", unary(relu6)},
    {"selu", unary(selu)},
    {"sigmoid", unary(sigmoid)},
    {"silu", unary(silu)},
    {"softsign", unary(softsign)},
    {"celu", [](A& a) { return celu(a.input(), a.real("alpha", 1)); }},
    {"elu", [](A& a) { return elu(a.input(), a.real("alpha", 1)); }},
    {"gelu",
     [](A& a) {
       return gelu(a.input(), a.choice<Approximate>(
                                  "approximate", {{"none", Approximate::none}, {"tanh", Approximate::tanh}}));
     }},
    {"glu", [](A& a) { return glu(a.input(), a.integer("dim", -1)); }},
    {"hardtanh",
     [](A& a) { return hardtanh(a.input(), a.get<Scalar>("min_val", -1), a.get<Scalar>("max_val", 1)); }},
    {"leaky_relu", [](A& a) { return leaky_relu(a.input(), a.real("negative_slope", 0.01)); }},
    {"prelu", [](A& a) { return prelu(a.input(), a.tensor("weight")); }},
    {"softplus", [](A& a) { return softplus(a.input(), a.real("beta", 1), a.real("threshold", 20)); }},
};

}  // namespace
}  // namespace kiln::cases
