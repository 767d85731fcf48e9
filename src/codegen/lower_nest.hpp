#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "ir/nest_builder.hpp"
#include "ops/shape_rules.hpp"

namespace kiln::detail {

/// An op that is a few instructions of a nest.
template <class T>
concept NestOp = OneOf<T, ops::Map, ops::Full, ops::Arange, ops::Random, ops::Reduce>;

/// A nest with all that a launch needs except its tensors. The inputs that are not indices broadcast to
/// `space`; an output has that shape, or size 1 along `reduced` if it is stored per row.
struct BoundNest {
  const ir::Nest* nest = nullptr;
  Shape space;
  AxisSet reduced;
  /// If the nest's last input is an index, the layout whose positions it yields.
  std::optional<Layout> index;
  SmallVector<ir::Word, 4> arguments;
};

struct NestArgument {
  ir::Word word;
  DType type;
};

/// The scalars of a `NestOp`. They reach its kernel as arguments, so changing them causes no recompilation.
SmallVector<NestArgument, 3> nest_arguments(const ops::Op& op, Specs inputs);

/// The positions that a `NestOp` needs, if any, as a layout over its space.
std::optional<Layout> nest_index(const ops::Op& op, Specs inputs);

/// A cache key for a `NestOp`: equal for two ops exactly if `emit_op` emits the same instructions.
std::uint64_t nest_structure(const ops::Op& op, Specs inputs);

struct NestOperands {
  std::span<const ir::Expr> inputs;
  std::span<const ir::Expr> arguments;
  ir::Expr index;
};

/// Appends a `NestOp` and returns its result, rounded or wrapped to its dtype as if it had been stored.
ir::Expr emit_op(ir::NestBuilder& builder, const ops::Op& op, Specs inputs, const NestOperands& operands);

BoundNest lower_to_nest(const ops::Call& call, Specs inputs);

/// (index, table) -> the table's elements.
const ir::NestRef& gather_nest(DType dtype);
/// (index, terms) -> adds the terms to an f32 table.
const ir::NestRef& scatter_nest();

}  // namespace kiln::detail
