#include "codegen/lower_nest.hpp"

#include <limits>
#include <numbers>
#include <vector>

#include "core/elements.hpp"
#include "core/hash.hpp"
#include "core/shape_math.hpp"
#include "ir/typing.hpp"
#include "kiln/core/append_only_map.hpp"
#include "kiln/core/immortal.hpp"

namespace kiln::detail {
namespace {

using ir::Expr;
using ops::Fn;
using Reduction = ops::Reduce::Kind;

NestArgument argument_of(Scalar value, DType type) { return {ir::to_word(value, type), type}; }

/// Rounds a scalar as a tensor of `dtype` would hold it. Comparisons need this; arithmetic keeps all digits.
Scalar as_compared(Scalar value, DType dtype) {
  if (dtype == DType::f16) return convert_element<Half>(value.real()).widen();
  return dtype == DType::bf16 ? Scalar(convert_element<BFloat16>(value.real()).widen()) : value;
}

Expr emit_map(ir::Builder& builder, const ops::Map& map, const NestOperands& operands) {
  const ir::FnInfo& function = ir::info(map.fn);
  // If a selecting function's scalars are rounded once up front, its results need no rounding.
  const bool rounds_numbers = is_half(map.dtype) && ir::selects(map.fn);
  std::vector<Expr> values;
  std::size_t input = 0;
  std::size_t argument = 0;
  for (int position = 0; position < function.operands; ++position) {
    const bool is_number = map.scalars[position].has_value();
    const Expr& operand = is_number ? operands.arguments[argument++] : operands.inputs[input++];
    const bool converts = !ir::is_condition(map.fn, position) && (!is_number || rounds_numbers);
    values.push_back(converts ? builder.convert(operand, map.dtype) : operand);
  }
  const Expr result = builder.apply(map.fn, values);
  return function.is_predicate() ? result : builder.convert(result, map.dtype);
}

/// The 32-bit word at `position` of the Philox stream.
Expr emit_word(const NestOperands& operands, const Expr& position) {
  return ir::apply(Fn::philox, {operands.inputs[0], operands.inputs[1] + position / 4, position & 3});
}

/// A uniform number in [0, 1) that `dtype` holds exactly, from the word at `position` (two words for f64).
Expr emit_uniform(ir::Builder& builder, const NestOperands& operands, const Expr& position, DType dtype) {
  const auto word = [&](int offset) { return emit_word(operands, position + offset); };
  const int precision = traits_of(dtype).digits;
  constexpr std::int64_t one = 1;
  const Expr bits = dtype == DType::f64 ? word(0) * (one << 21) + word(1) / (one << 11)
                                        : builder.convert(word(0) / (one << (32 - precision)), DType::i32);
  return builder.convert(bits, compute_type(dtype)) * std::ldexp(1.0, -precision);
}

Expr emit_random(ir::Builder& builder, const ops::Random& random, const NestOperands& operands) {
  const Expr position = operands.index * random.words_per_element();
  if (random.distribution == ops::Random::Distribution::bits) {
    const Expr high = emit_word(operands, position) * (std::int64_t{1} << 31);
    return high + emit_word(operands, position + 1) / 2;
  }
  if (random.distribution == ops::Random::Distribution::uniform) {
    return emit_uniform(builder, operands, position, random.spec.dtype);
  }
  // The Box-Muller transform.
  const DType type = compute_type(random.spec.dtype);
  const Expr first = emit_uniform(builder, operands, position, type);
  const Expr second = emit_uniform(builder, operands, position + random.words_per_element() / 2, type);
  const Expr radius = ir::apply(Fn::sqrt, {ir::apply(Fn::log, {1.0 - first}) * -2.0});
  return builder.convert(radius * ir::apply(Fn::cos, {second * (2 * std::numbers::pi)}), random.spec.dtype);
}

Expr emit_reduce(ir::NestBuilder& builder, Reduction kind, DType dtype, const NestOperands& operands) {
  const Expr& x = operands.inputs[0];
  switch (kind) {
    case Reduction::sum:
    case Reduction::prod: {
      const Fn fn = kind == Reduction::sum ? Fn::add : Fn::mul;
      return is_floating(dtype) ? builder.convert(builder.reduce(fn, x), dtype)
                                : builder.reduce(fn, builder.convert(x, DType::i64));
    }
    case Reduction::mean: return builder.convert(builder.reduce(Fn::add, x) / operands.arguments[0], dtype);
    case Reduction::max: return builder.reduce(Fn::maximum, x);
    case Reduction::min: return builder.reduce(Fn::minimum, x);
    case Reduction::argmax:
    case Reduction::argmin: break;
  }
  // A second sweep finds the extreme's first position, so that reductions need no (value, index) pairs.
  const Expr extreme = builder.reduce(kind == Reduction::argmax ? Fn::maximum : Fn::minimum, x);
  const Expr found = (x == extreme) | ir::apply(Fn::isnan, {x});
  return builder.reduce(Fn::minimum, where(found, operands.index, std::numeric_limits<std::int64_t>::max()));
}

ir::NestRef build_nest(const ops::Call& call, Specs inputs) {
  ir::NestBuilder builder;
  std::vector<Expr> values;
  std::vector<Expr> arguments;
  for (const TensorSpec* input : inputs) values.push_back(builder.input({input->dtype}));
  for (const NestArgument& argument : nest_arguments(call.op, inputs))
    arguments.push_back(builder.argument(argument.type));
  const Expr index = nest_index(call.op, inputs) ? builder.input({DType::i64, /*is_index=*/true}) : Expr();
  builder.output(emit_op(builder, call.op, inputs, {values, arguments, index}), call.results[0].dtype,
                 std::holds_alternative<ops::Reduce>(call.op));
  return builder.finish();
}

}  // namespace

SmallVector<NestArgument, 3> nest_arguments(const ops::Op& op, Specs inputs) {
  SmallVector<NestArgument, 3> arguments;
  if (const auto* map = std::get_if<ops::Map>(&op)) {
    for (const std::optional<Scalar>& scalar : map->scalars) {
      if (!scalar) continue;
      const Scalar value = ir::info(map->fn).is_predicate() ? as_compared(*scalar, map->dtype) : *scalar;
      arguments.push_back(argument_of(value, compute_type(map->dtype)));
    }
  } else if (const auto* full = std::get_if<ops::Full>(&op)) {
    arguments.push_back(
        argument_of(as_compared(full->value, full->spec.dtype), compute_type(full->spec.dtype)));
  } else if (const auto* arange = std::get_if<ops::Arange>(&op)) {
    arguments.push_back(argument_of(arange->start, arange->start.dtype()));
    arguments.push_back(argument_of(arange->step, arange->start.dtype()));
  } else if (const auto* reduce = std::get_if<ops::Reduce>(&op); reduce && reduce->kind == Reduction::mean) {
    arguments.push_back(
        argument_of(count_along(inputs[0]->shape, reduce->axes), compute_type(inputs[0]->dtype)));
  }
  return arguments;
}

std::optional<Layout> nest_index(const ops::Op& op, Specs inputs) {
  if (const auto* arange = std::get_if<ops::Arange>(&op)) return Layout::dense(arange->count);
  if (const auto* random = std::get_if<ops::Random>(&op)) return Layout::dense(random->spec.shape);
  const auto* reduce = std::get_if<ops::Reduce>(&op);
  if (reduce == nullptr || (reduce->kind != Reduction::argmax && reduce->kind != Reduction::argmin))
    return std::nullopt;

  Shape row = inputs[0]->shape;
  for (int axis = 0; axis < row.rank(); ++axis) {
    if (!reduce->axes.contains(axis)) row[axis] = 1;
  }
  return Layout::dense(row).expanded(inputs[0]->shape);
}

std::uint64_t nest_structure(const ops::Op& op, Specs inputs) {
  std::uint64_t bytes = 0;
  const auto append = [&](auto... fields) {
    ((bytes = bytes << 8 | static_cast<std::uint8_t>(fields)), ...);
  };
  for (const TensorSpec* input : inputs) append(input->dtype);
  if (const auto* map = std::get_if<ops::Map>(&op)) {
    append(map->fn, map->dtype,
           (map->scalars[0] ? 1 : 0) | (map->scalars[1] ? 2 : 0) | (map->scalars[2] ? 4 : 0));
  } else if (const auto* full = std::get_if<ops::Full>(&op)) {
    append(full->spec.dtype);
  } else if (const auto* arange = std::get_if<ops::Arange>(&op)) {
    append(arange->dtype, arange->start.dtype());
  } else if (const auto* random = std::get_if<ops::Random>(&op)) {
    append(random->spec.dtype, random->distribution);
  } else {
    append(std::get<ops::Reduce>(op).kind);
  }
  append(op.index());
  return bytes;
}

Expr emit_op(ir::NestBuilder& builder, const ops::Op& op, Specs inputs, const NestOperands& operands) {
  if (const auto* map = std::get_if<ops::Map>(&op)) return emit_map(builder, *map, operands);
  if (const auto* full = std::get_if<ops::Full>(&op))
    return builder.convert(operands.arguments[0], full->spec.dtype);
  if (const auto* arange = std::get_if<ops::Arange>(&op)) {
    const Expr position = builder.convert(operands.index, arange->start.dtype());
    return builder.convert(operands.arguments[0] + position * operands.arguments[1], arange->dtype);
  }
  if (const auto* random = std::get_if<ops::Random>(&op)) return emit_random(builder, *random, operands);
  return emit_reduce(builder, std::get<ops::Reduce>(op).kind, inputs[0]->dtype, operands);
}

const ir::NestRef& gather_nest(DType dtype) {
  static Immortal<AppendOnlyMap<DType, ir::NestRef, 1>> nests;
  return nests->find_or_make(dtype, 0, [&] {
    ir::NestBuilder builder;
    builder.output(builder.gather({dtype}, builder.input({DType::i64})), dtype, /*per_row=*/false);
    return builder.finish();
  });
}

const ir::NestRef& scatter_nest() {
  static Immortal<ir::NestRef> nest([] {
    ir::NestBuilder builder;
    const Expr index = builder.input({DType::i64});
    builder.scatter(builder.input({DType::f32}), index);
    return builder.finish();
  }());
  return *nest;
}

BoundNest lower_to_nest(const ops::Call& call, Specs inputs) {
  // The number of functions and dtypes is bounded, so this cache never evicts.
  static Immortal<AppendOnlyMap<std::uint64_t, ir::NestRef>> nests;
  const std::uint64_t structure = nest_structure(call.op, inputs);
  const auto* reduce = std::get_if<ops::Reduce>(&call.op);

  BoundNest bound;
  bound.nest =
      nests->find_or_make(structure, hash_combine(0, structure), [&] { return build_nest(call, inputs); })
          .get();
  bound.space = reduce != nullptr ? inputs[0]->shape : call.results[0].shape;
  if (reduce != nullptr) bound.reduced = reduce->axes;
  if (bound.nest->inputs.size() > inputs.size()) bound.index = nest_index(call.op, inputs);
  if (!bound.nest->arguments.empty()) {
    for (const NestArgument& argument : nest_arguments(call.op, inputs))
      bound.arguments.push_back(argument.word);
  }
  return bound;
}

}  // namespace kiln::detail
