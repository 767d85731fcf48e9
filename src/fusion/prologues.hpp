#pragma once

#include <optional>
#include <vector>

#include "fusion/dependencies.hpp"
#include "fusion/plan.hpp"

namespace kiln::detail::fusion {

/// Whether the call is a half-precision product with so few columns that one tile spans them. A wider one
/// would compute its prologue several times.
bool takes_prologue(const ops::Call& call);

/// For each op, whether its result, or a reshape of it, is the first factor of a product that
/// `takes_prologue`.
std::vector<bool> factor_ops(const Dependencies& dependencies);

/// The shape of the batch, if the group reduces a large one in a half type to an element for each channel. A
/// second sweep over that is a launch of its own anyway, so it may as well be a prologue.
std::optional<Shape> large_batch_of(const Group& group);

/// Moves the element-wise group that computes such a product's first factor down to it, and marks that step.
/// It comes after `join_epilogues`, since a group that reads one product and feeds another gains more as an
/// epilogue.
void join_prologues(std::vector<Plan::Step>& steps, const Work& work);

/// The step's product, with or without an epilogue.
const Work::Op& product_of(const Plan::Step& step, const Work& work);

}  // namespace kiln::detail::fusion
