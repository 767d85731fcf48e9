#pragma once

#include <span>
#include <string>
#include <vector>

#include "kernel/checked.hpp"
#include "kernel/grad/carried.hpp"
#include "kernel/grad/reverse.hpp"

// The checks of `ir::grad`. Each function throws an `ir::AutodiffError`.
namespace kiln::detail::kernel {

/// Looks up buffers by name. They must be distinct, floating-point and of the given kind.
std::vector<Id> find_real_buffers(const Definition& forward, const std::vector<std::string>& names,
                                  Declaration::Kind kind);

/// Rejects statements between the inputs and the outputs that cannot be differentiated.
void require_reversible(const Checked& checked, const Activity& activity, std::span<const Id> inputs,
                        std::span<const Id> outputs);

/// Rejects a gradient that needs an order-dependent atomic replayed, or a tape of unbounded length.
void require_repeatable(const Checked& gradient, const Table& tapes, const Table& recorded_atomics);

}  // namespace kiln::detail::kernel
