#pragma once

#include <cstddef>
#include <span>

#include "kiln/ir/device_program.hpp"

// A program's arithmetic on the host, for a driver that interprets programs or tests its code against them.
// The functions use the CPU backend's loops, and so belong to the target kiln::cpu.
namespace kiln::ir {

/// Computes a `constant`, `apply` or `convert` statement of `program` for `results.size()` threads at once.
/// `operands[i]` points to one word per thread for the statement's operand `i`. For an `atomic`, the operands
/// are the old element and the value, and the result is the new element. Any other kind is an `Error`.
void evaluate(const DeviceProgram& program, const Statement& statement, std::span<const Word* const> operands,
              std::span<Word> results);

/// The element of `dtype` at `address`, widened to its compute type.
Word load_element(DType dtype, const std::byte* address);

/// The reverse of `load_element`, which narrows the value.
void store_element(DType dtype, std::byte* address, Word value);

}  // namespace kiln::ir
