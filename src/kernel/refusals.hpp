#pragma once

#include <span>
#include <string>
#include <vector>

#include "kernel/activity.hpp"
#include "kernel/carried.hpp"
#include "kernel/checked.hpp"

// All that `ir::grad` refuses. Each function throws an `ir::AutodiffError`.
namespace kiln::detail::kernel {

/// The buffers of these names, which must be different, real and of that kind.
std::vector<Id> find_real_buffers(const Definition& forward, const std::vector<std::string>& names,
                                  Buffer::Kind kind);

/// Checks the statements between the inputs and the outputs.
void require_reversible(const Checked& checked, const Activity& activity, std::span<const Id> inputs,
                        std::span<const Id> outputs);

/// Checks what `gradient` has kept of a `Replay`'s tapes and atomics.
void require_repeatable(const Checked& gradient, const Table& tapes, const Table& recorded_atomics);

}  // namespace kiln::detail::kernel
