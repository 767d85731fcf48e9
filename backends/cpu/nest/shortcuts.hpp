#pragma once

#include "cpu/kernels/kernels.hpp"
#include "ir/nest.hpp"

// Tests for the places where a plan can take fewer or narrower passes than a step for each value.
namespace kiln::detail::cpu {

/// Whether the nest only copies its one input, in the same dtype.
bool is_plain_copy(const ir::Nest& nest);

/// Whether the nest can compute its one u8 output with the loops for u8, and so widen nothing.
bool has_only_bytes(const Kernels& kernels, const ir::Nest& nest);

/// Whether `value` only rounds a computed f32 for stores, which round anyway.
bool is_left_to_store(const ir::Nest& nest, int value);

/// Whether `value` is a gather that only goes into outputs of its table's dtype, and so need not be widened.
bool is_only_moved(const ir::Nest& nest, int value);

/// The operand of `value`, 0 or 1, that its loop can compute on the way, or -1. See `Kernels::chains` and
/// `FunctionLoops::select`.
int chained_operand(const Kernels& kernels, const ir::Nest& nest, int value);

/// Whether the value is a product of reals that one sum reads, and nothing else.
bool is_only_summed(const ir::Nest& nest, int value);

}  // namespace kiln::detail::cpu
