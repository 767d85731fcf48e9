#pragma once

#include <cstddef>
#include <span>

#include "kiln/ir/device_program.hpp"

// A program's arithmetic on the host, for a driver that interprets programs or tests its code against them.
// It is the CPU backend's own, and so part of the target kiln::cpu.
namespace kiln::ir {

/// Computes a statement of `program` whose one result depends on its operands alone (a `constant`, an `apply`
/// or a `convert`) for `results.size()` threads at once. `operands[i]` points to as many words, those of the
/// statement's operand `i`. For an `atomic` they are the old element and the value, and the result is the new
/// element. Another kind of statement is an `Error`.
void evaluate(const DeviceProgram& program, const Statement& statement, std::span<const Word* const> operands,
              std::span<Word> results);

/// The element of `dtype` at `address`, widened to its compute type.
Word load_element(DType dtype, const std::byte* address);

/// The reverse of `load_element`, which narrows the value.
void store_element(DType dtype, std::byte* address, Word value);

}  // namespace kiln::ir
