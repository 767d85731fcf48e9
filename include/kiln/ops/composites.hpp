#pragma once

#include <variant>

#include "kiln/ops/composite/attention.hpp"
#include "kiln/ops/composite/cross_entropy.hpp"
#include "kiln/ops/composite/detach.hpp"
#include "kiln/ops/composite/gated_recurrence.hpp"
#include "kiln/ops/composite/linear.hpp"
#include "kiln/ops/composite/normalize.hpp"
#include "kiln/ops/composite/primitive.hpp"
#include "kiln/ops/composite/recurrence.hpp"
#include "kiln/ops/composite/softmax.hpp"

namespace kiln::ops {

/// A big op, which stays whole through autodiff and has a definition in smaller ops. Later releases add
/// alternatives. Each struct's comment gives its inputs and results, and Kiln calls these of its members:
///
///     name            its name in messages and profiles
///     results         its shape rule, which throws if the inputs do not suit it
///     define          its definition, which may move from the inputs
///     multiply_adds   its cost, if it is made of matrix products
///
/// An op that the tuner picks a candidate for also has:
///
///     tuned_op        its name in `force_candidate`
///     tuning_key      those of its fields that a candidate's speed depends on, as text
///     variants        the named forms of its definition, the likeliest to win first
using Composite =
    std::variant<Softmax, SoftmaxGrad, CrossEntropy, CrossEntropyGrad, Normalize, NormalizeGrad, Attention,
                 AttentionGrad, Recurrence, Detach, Linear, QuantizedMatmul, GatedRecurrence,
                 GatedRecurrenceGrad, Primitive, GroupedMatmul, CachedAttention>;

}  // namespace kiln::ops
